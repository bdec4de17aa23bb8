"builtin.module"() ({
  "func.func"() <{function_type = (tensor<?x8xf32>, tensor<8xf32>, tensor<9x2xi64>, tensor<?xi32>) -> (), sym_name = "routing"}> ({
  ^bb0(%arg28: tensor<?x8xf32>, %arg29: tensor<8xf32>, %arg30: tensor<9x2xi64>, %arg31: tensor<?xi32>):
    %25:2 = "moe.route"(%arg28) <{by_logits, operandSegmentSizes = array<i32: 1, 0, 0>, score = 0 : i32, top_k = 2 : i64}> : (tensor<?x8xf32>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
    %26:2 = "moe.route"(%arg28, %arg29) <{clamp, groups = #moe.groups<keep 2 of 4 by top 1>, operandSegmentSizes = array<i32: 1, 1, 0>, renormalize = 5.000000e-01 : f32, score = 1 : i32, top_k = 2 : i64}> : (tensor<?x8xf32>, tensor<8xf32>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
    %27 = "moe.lookup"(%arg30, %arg31) : (tensor<9x2xi64>, tensor<?xi32>) -> tensor<?x2xi64>
    %28:2 = "moe.route"(%arg28, %27) <{operandSegmentSizes = array<i32: 1, 0, 1>, score = 2 : i32, top_k = 2 : i64}> : (tensor<?x8xf32>, tensor<?x2xi64>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
    "func.return"() : () -> ()
  }) {moe.foreign_tensors = ["gate.bias"], moe.model_types = ["mixtral"]} : () -> ()
  "func.func"() <{arg_attrs = [{}, {}, {}, {moe.transposed}, {}], function_type = (tensor<?x64xbf16>, tensor<?x2xi32>, tensor<?x2xf32>, tensor<8x64x64xbf16>, tensor<8x64xbf16>) -> tensor<?x64xbf16>, res_attrs = [{moe.divisor = 2.500000e+00 : f32}], sym_name = "experts"}> ({
  ^bb0(%arg20: tensor<?x64xbf16>, %arg21: tensor<?x2xi32>, %arg22: tensor<?x2xf32>, %arg23: tensor<8x64x64xbf16>, %arg24: tensor<8x64xbf16>):
    %19:2 = "moe.dispatch"(%arg20, %arg21, %arg22) : (tensor<?x64xbf16>, tensor<?x2xi32>, tensor<?x2xf32>) -> (tensor<?x64xbf16>, !moe.plan<2 of 8>)
    %20 = "moe.expert_counts"(%19#1) : (!moe.plan<2 of 8>) -> tensor<8xi32>
    %21 = "moe.expert_matmul"(%19#0, %arg23, %19#1, %arg24) <{operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 1>, transposed}> : (tensor<?x64xbf16>, tensor<8x64x64xbf16>, !moe.plan<2 of 8>, tensor<8x64xbf16>) -> tensor<?x64xbf16>
    %22 = "moe.activation"(%21) <{gating = 1 : i32}> ({
    ^bb0(%arg26: f32, %arg27: f32):
      "moe.yield"(%arg27) : (f32) -> ()
    }) : (tensor<?x64xbf16>) -> tensor<?x32xbf16>
    %23 = "moe.activation"(%21) ({
    ^bb0(%arg25: f32):
      "moe.yield"(%arg25) : (f32) -> ()
    }) : (tensor<?x64xbf16>) -> tensor<?x64xbf16>
    %24 = "moe.combine"(%23, %19#1) <{scale = 1.000000e+00 : f32}> : (tensor<?x64xbf16>, !moe.plan<2 of 8>) -> tensor<?x64xbf16>
    "func.return"(%24) : (tensor<?x64xbf16>) -> ()
  }) {moe.micro_batches} : () -> ()
  "func.func"() <{arg_attrs = [{}, {}, {}, {}, {}, {}, {}, {moe.repeat = array<i64: 1, 2>}, {}, {moe.remainder_of = "scales"}], function_type = (tensor<?x64xbf16>, tensor<2x64xbf16>, tensor<2xf32>, tensor<64x2xbf16>, tensor<2x64xf8E4M3FN>, tensor<1xf32>, tensor<2x32xi8>, tensor<1x1xf32>, tensor<2x2xf8E8M0FNU>, tensor<2x2xbf16>) -> (), sym_name = "products"}> ({
  ^bb0(%arg10: tensor<?x64xbf16>, %arg11: tensor<2x64xbf16>, %arg12: tensor<2xf32>, %arg13: tensor<64x2xbf16>, %arg14: tensor<2x64xf8E4M3FN>, %arg15: tensor<1xf32>, %arg16: tensor<2x32xi8>, %arg17: tensor<1x1xf32>, %arg18: tensor<2x2xf8E8M0FNU>, %arg19: tensor<2x2xbf16>):
    %14 = "moe.matmul"(%arg10, %arg13, %arg12) <{operandSegmentSizes = array<i32: 1, 1, 0, 0, 1>, transposed}> : (tensor<?x64xbf16>, tensor<64x2xbf16>, tensor<2xf32>) -> tensor<?x2xf32>
    %15 = "moe.matmul"(%arg10, %arg14, %arg17) <{format = #moe.format<e4m3 block 2 x 64 pow2>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}> : (tensor<?x64xbf16>, tensor<2x64xf8E4M3FN>, tensor<1x1xf32>) -> tensor<?x2xf32>
    %16 = "moe.matmul"(%arg10, %arg14, %arg17, %arg15) <{format = #moe.format<e4m3 block 2 x 64>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>}> : (tensor<?x64xbf16>, tensor<2x64xf8E4M3FN>, tensor<1x1xf32>, tensor<1xf32>) -> tensor<?x2xf32>
    %17 = "moe.matmul"(%arg10, %arg16, %arg18) <{format = #moe.format<e2m1 block 1 x 32>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}> : (tensor<?x64xbf16>, tensor<2x32xi8>, tensor<2x2xf8E8M0FNU>) -> tensor<?x2xf32>
    %18 = "moe.matmul"(%arg10, %arg16, %arg19) <{format = #moe.format<int4 block 1 x 32>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}> : (tensor<?x64xbf16>, tensor<2x32xi8>, tensor<2x2xbf16>) -> tensor<?x2xf32>
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{arg_attrs = [{}, {}, {moe.placement}], function_type = (tensor<?x64xbf16>, tensor<?x2xi32>, tensor<8xi32>) -> tensor<?x64xbf16>, sym_name = "gathered"}> ({
  ^bb0(%arg7: tensor<?x64xbf16>, %arg8: tensor<?x2xi32>, %arg9: tensor<8xi32>):
    %7:2 = "moe.rank_tokens"() <{axis = 3 : i32}> : () -> (index, index)
    %8 = "moe.all_gather"(%arg7, %7#0, %7#1) <{axis = 3 : i32}> : (tensor<?x64xbf16>, index, index) -> tensor<?x64xbf16>
    %9 = "moe.all_gather"(%arg8, %7#0, %7#1) <{axis = 2 : i32}> : (tensor<?x2xi32>, index, index) -> tensor<?x2xi32>
    %10 = "moe.local_ids"(%9, %arg9) : (tensor<?x2xi32>, tensor<8xi32>) -> tensor<?x2xi32>
    %11:2 = "moe.dispatch"(%8, %10) : (tensor<?x64xbf16>, tensor<?x2xi32>) -> (tensor<?x64xbf16>, !moe.plan<2 of 4>)
    %12 = "moe.combine"(%11#0, %11#1) <{scale = 1.000000e+00 : f32}> : (tensor<?x64xbf16>, !moe.plan<2 of 4>) -> tensor<?x64xbf16>
    %13 = "moe.reduce_scatter"(%12, %7#0, %7#1) <{axis = 3 : i32}> : (tensor<?x64xbf16>, index, index) -> tensor<?x64xbf16>
    "func.return"(%13) : (tensor<?x64xbf16>) -> ()
  }) {moe.mesh = #moe.mesh<tp = 1, ep = 2, dispatch = "all-gather">} : () -> ()
  "func.func"() <{function_type = (tensor<?x64xbf16>, tensor<?x2xi32>, tensor<8xi32>, i1) -> (), sym_name = "exchanged"}> ({
  ^bb0(%arg3: tensor<?x64xbf16>, %arg4: tensor<?x2xi32>, %arg5: tensor<8xi32>, %arg6: i1):
    %1:2 = "moe.destinations"(%arg4, %arg6, %arg5) : (tensor<?x2xi32>, i1, tensor<8xi32>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
    %2:2 = "moe.dispatch"(%arg3, %1#0) : (tensor<?x64xbf16>, tensor<?x2xi32>) -> (tensor<?x64xbf16>, !moe.plan<2 of 2>)
    %3 = "moe.reorder"(%arg4, %2#1) : (tensor<?x2xi32>, !moe.plan<2 of 2>) -> tensor<?x2xi32>
    %4 = "moe.expert_counts"(%2#1) : (!moe.plan<2 of 2>) -> tensor<2xi32>
    %5:2 = "moe.read_counts"(%4) : (tensor<2xi32>) -> (index, index)
    %6 = "moe.all_to_all"(%2#0, %5#0, %5#1, %5#1, %5#0) : (tensor<?x64xbf16>, index, index, index, index) -> tensor<?x64xbf16>
    "func.return"() : () -> ()
  }) {moe.mesh = #moe.mesh<tp = 1, ep = 2, dispatch = "all-to-all">} : () -> ()
  "func.func"() <{arg_attrs = [{moe.shard = [#moe.split<dim 0 of 64 over tp once>]}], function_type = (tensor<64xf32>) -> tensor<64xf32>, res_attrs = [{moe.partial}], sym_name = "partial"}> ({
  ^bb0(%arg2: tensor<64xf32>):
    "func.return"(%arg2) : (tensor<64xf32>) -> ()
  }) {moe.mesh = #moe.mesh<tp = 2, ep = 1, dispatch = replicated>} : () -> ()
  "func.func"() <{function_type = (memref<?x64xf32>, memref<?x64xf32>) -> (), sym_name = "buffers"}> ({
  ^bb0(%arg0: memref<?x64xf32>, %arg1: memref<?x64xf32>):
    %0 = "moe.rank"() <{axis = 1 : i32}> : () -> index
    "moe.communicate"(%arg0, %arg1) <{axis = 3 : i32, kind = 0 : i32}> : (memref<?x64xf32>, memref<?x64xf32>) -> ()
    "moe.communicate"(%arg0, %arg1, %0, %0) <{axis = 1 : i32, kind = 1 : i32}> : (memref<?x64xf32>, memref<?x64xf32>, index, index) -> ()
    "moe.communicate"(%arg0, %arg1, %0) <{axis = 2 : i32, kind = 2 : i32}> : (memref<?x64xf32>, memref<?x64xf32>, index) -> ()
    "moe.communicate"(%arg0, %arg1, %0, %0) <{axis = 2 : i32, kind = 3 : i32}> : (memref<?x64xf32>, memref<?x64xf32>, index, index) -> ()
    "func.return"() : () -> ()
  }) {moe.forward, moe.mesh = #moe.mesh<tp = 2, ep = 1, dispatch = replicated>} : () -> ()
  "func.func"() <{function_type = () -> (), sym_name = "prepare", sym_visibility = "private"}> ({
  }) {moe.prepare} : () -> ()
}) : () -> ()

