"builtin.module"() ({
  "func.func"() <{arg_attrs = [{moe.name = "hidden_states"}, {moe.checkpoint = ["model.layers.{layer}.mlp.gate.weight"], moe.name = "gate"}, {moe.checkpoint = ["model.layers.{layer}.mlp.experts.{expert}.gate_proj.weight", "model.layers.{layer}.mlp.experts.{expert}.up_proj.weight"], moe.name = "gate_up", moe.shard = [#moe.split<dim 0 of 16 over ep>, #moe.split<dim 1 of 64 over tp parts 2>]}, {moe.checkpoint = ["model.layers.{layer}.mlp.experts.{expert}.down_proj.weight"], moe.name = "down", moe.shard = [#moe.split<dim 0 of 16 over ep>, #moe.split<dim 2 of 32 over tp>]}, {moe.checkpoint = ["model.layers.{layer}.mlp.shared_expert.gate_proj.weight", "model.layers.{layer}.mlp.shared_expert.up_proj.weight"], moe.name = "shared_gate_up", moe.shard = [#moe.split<dim 0 of 192 over all parts 2>]}, {moe.checkpoint = ["model.layers.{layer}.mlp.shared_expert.down_proj.weight"], moe.name = "shared_down", moe.shard = [#moe.split<dim 1 of 96 over all>]}, {moe.checkpoint = ["model.layers.{layer}.mlp.shared_expert_gate.weight"], moe.name = "shared_gate"}, {moe.name = "expert_placement", moe.placement}], function_type = (tensor<?x64xbf16>, tensor<16x64xbf16>, tensor<8x32x64xbf16>, tensor<8x64x16xbf16>, tensor<48x64xbf16>, tensor<64x24xbf16>, tensor<1x64xbf16>, tensor<16xi32>) -> tensor<?x64xbf16>, res_attrs = [{moe.name = "output"}], sym_name = "layer"}> ({
  ^bb0(%arg0: tensor<?x64xbf16>, %arg1: tensor<16x64xbf16>, %arg2: tensor<8x32x64xbf16>, %arg3: tensor<8x64x16xbf16>, %arg4: tensor<48x64xbf16>, %arg5: tensor<64x24xbf16>, %arg6: tensor<1x64xbf16>, %arg7: tensor<16xi32>):
    %0 = "moe.matmul"(%arg0, %arg1) <{operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>}> : (tensor<?x64xbf16>, tensor<16x64xbf16>) -> tensor<?x16xf32>
    %1:2 = "moe.route"(%0) <{operandSegmentSizes = array<i32: 1, 0, 0>, score = 0 : i32, top_k = 4 : i64}> : (tensor<?x16xf32>) -> (tensor<?x4xi32>, tensor<?x4xf32>)
    %2 = "moe.local_ids"(%1#0, %arg7) : (tensor<?x4xi32>, tensor<16xi32>) -> tensor<?x4xi32>
    %3:2 = "moe.dispatch"(%arg0, %2) : (tensor<?x64xbf16>, tensor<?x4xi32>) -> (tensor<?x64xbf16>, !moe.plan<4 of 8>)
    %4 = "moe.expert_matmul"(%3#0, %arg2, %3#1) <{operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>}> : (tensor<?x64xbf16>, tensor<8x32x64xbf16>, !moe.plan<4 of 8>) -> tensor<?x32xf32>
    %5 = "moe.activation"(%4) <{gating = 0 : i32}> ({
    ^bb0(%arg13: f32, %arg14: f32):
      %27 = "arith.negf"(%arg13) <{fastmath = #arith.fastmath<none>}> : (f32) -> f32
      %28 = "math.exp"(%27) <{fastmath = #arith.fastmath<none>}> : (f32) -> f32
      %29 = "arith.constant"() <{value = 1.000000e+00 : f32}> : () -> f32
      %30 = "arith.addf"(%28, %29) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      %31 = "arith.divf"(%arg13, %30) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      %32 = "arith.mulf"(%31, %arg14) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      "moe.yield"(%32) : (f32) -> ()
    }) : (tensor<?x32xf32>) -> tensor<?x16xbf16>
    %6 = "moe.expert_matmul"(%5, %arg3, %3#1) <{operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>}> : (tensor<?x16xbf16>, tensor<8x64x16xbf16>, !moe.plan<4 of 8>) -> tensor<?x64xbf16>
    %7 = "moe.combine"(%6, %1#1, %3#1) <{scale = 1.000000e+00 : f32}> : (tensor<?x64xbf16>, tensor<?x4xf32>, !moe.plan<4 of 8>) -> tensor<?x64xf32>
    %8 = "moe.matmul"(%arg0, %arg4) <{operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>}> : (tensor<?x64xbf16>, tensor<48x64xbf16>) -> tensor<?x48xf32>
    %9 = "moe.activation"(%8) <{gating = 0 : i32}> ({
    ^bb0(%arg11: f32, %arg12: f32):
      %21 = "arith.negf"(%arg11) <{fastmath = #arith.fastmath<none>}> : (f32) -> f32
      %22 = "math.exp"(%21) <{fastmath = #arith.fastmath<none>}> : (f32) -> f32
      %23 = "arith.constant"() <{value = 1.000000e+00 : f32}> : () -> f32
      %24 = "arith.addf"(%22, %23) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      %25 = "arith.divf"(%arg11, %24) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      %26 = "arith.mulf"(%25, %arg12) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      "moe.yield"(%26) : (f32) -> ()
    }) : (tensor<?x48xf32>) -> tensor<?x24xbf16>
    %10 = "moe.matmul"(%9, %arg5) <{operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>}> : (tensor<?x24xbf16>, tensor<64x24xbf16>) -> tensor<?x64xbf16>
    %11 = "moe.matmul"(%arg0, %arg6) <{operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>}> : (tensor<?x64xbf16>, tensor<1x64xbf16>) -> tensor<?x1xf32>
    %12 = "moe.elementwise"(%7, %10, %11) ({
    ^bb0(%arg8: f32, %arg9: f32, %arg10: f32):
      %14 = "arith.constant"() <{value = 1.000000e+00 : f32}> : () -> f32
      %15 = "arith.negf"(%arg10) <{fastmath = #arith.fastmath<none>}> : (f32) -> f32
      %16 = "math.exp"(%15) <{fastmath = #arith.fastmath<none>}> : (f32) -> f32
      %17 = "arith.addf"(%14, %16) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      %18 = "arith.divf"(%14, %17) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      %19 = "arith.mulf"(%18, %arg9) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      %20 = "arith.addf"(%arg8, %19) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      "moe.yield"(%20) : (f32) -> ()
    }) : (tensor<?x64xf32>, tensor<?x64xbf16>, tensor<?x1xf32>) -> tensor<?x64xbf16>
    %13 = "moe.all_reduce"(%12) <{axis = 3 : i32}> : (tensor<?x64xbf16>) -> tensor<?x64xbf16>
    "func.return"(%13) : (tensor<?x64xbf16>) -> ()
  }) {moe.layer = 1 : i64, moe.mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>} : () -> ()
}) {moe.version = 1 : i64} : () -> ()

