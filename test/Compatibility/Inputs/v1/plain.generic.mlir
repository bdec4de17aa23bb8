"builtin.module"() ({
  "func.func"() <{arg_attrs = [{moe.name = "hidden_states"}, {moe.checkpoint = ["model.layers.{layer}.mlp.gate.weight"], moe.name = "gate"}, {moe.checkpoint = ["model.layers.{layer}.mlp.gate.e_score_correction_bias"], moe.name = "gate_bias"}, {moe.checkpoint = ["model.layers.{layer}.mlp.experts.{expert}.gate_proj.weight", "model.layers.{layer}.mlp.experts.{expert}.up_proj.weight"], moe.name = "gate_up"}, {moe.checkpoint = ["model.layers.{layer}.mlp.experts.{expert}.down_proj.weight"], moe.name = "down"}, {moe.checkpoint = ["model.layers.{layer}.mlp.shared_experts.gate_proj.weight", "model.layers.{layer}.mlp.shared_experts.up_proj.weight"], moe.name = "shared_gate_up"}, {moe.checkpoint = ["model.layers.{layer}.mlp.shared_experts.down_proj.weight"], moe.name = "shared_down"}], function_type = (tensor<?x64xbf16>, tensor<16x64xbf16>, tensor<16xf32>, tensor<16x64x64xbf16>, tensor<16x64x32xbf16>, tensor<64x64xbf16>, tensor<64x32xbf16>) -> tensor<?x64xbf16>, res_attrs = [{moe.name = "output"}], sym_name = "layer"}> ({
  ^bb0(%arg0: tensor<?x64xbf16>, %arg1: tensor<16x64xbf16>, %arg2: tensor<16xf32>, %arg3: tensor<16x64x64xbf16>, %arg4: tensor<16x64x32xbf16>, %arg5: tensor<64x64xbf16>, %arg6: tensor<64x32xbf16>):
    %0 = "moe.matmul"(%arg0, %arg1) <{operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>}> : (tensor<?x64xbf16>, tensor<16x64xbf16>) -> tensor<?x16xf32>
    %1:2 = "moe.route"(%0, %arg2) <{groups = #moe.groups<keep 2 of 4 by top 2>, operandSegmentSizes = array<i32: 1, 1, 0>, renormalize = 9.99999968E-21 : f32, score = 1 : i32, top_k = 4 : i64}> : (tensor<?x16xf32>, tensor<16xf32>) -> (tensor<?x4xi32>, tensor<?x4xf32>)
    %2:2 = "moe.dispatch"(%arg0, %1#0) : (tensor<?x64xbf16>, tensor<?x4xi32>) -> (tensor<?x64xbf16>, !moe.plan<4 of 16>)
    %3 = "moe.expert_matmul"(%2#0, %arg3, %2#1) <{operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>}> : (tensor<?x64xbf16>, tensor<16x64x64xbf16>, !moe.plan<4 of 16>) -> tensor<?x64xf32>
    %4 = "moe.activation"(%3) <{gating = 0 : i32}> ({
    ^bb0(%arg11: f32, %arg12: f32):
      %18 = "arith.negf"(%arg11) <{fastmath = #arith.fastmath<none>}> : (f32) -> f32
      %19 = "math.exp"(%18) <{fastmath = #arith.fastmath<none>}> : (f32) -> f32
      %20 = "arith.constant"() <{value = 1.000000e+00 : f32}> : () -> f32
      %21 = "arith.addf"(%19, %20) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      %22 = "arith.divf"(%arg11, %21) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      %23 = "arith.mulf"(%22, %arg12) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      "moe.yield"(%23) : (f32) -> ()
    }) : (tensor<?x64xf32>) -> tensor<?x32xbf16>
    %5 = "moe.expert_matmul"(%4, %arg4, %2#1) <{operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>}> : (tensor<?x32xbf16>, tensor<16x64x32xbf16>, !moe.plan<4 of 16>) -> tensor<?x64xbf16>
    %6 = "moe.combine"(%5, %1#1, %2#1) <{scale = 2.500000e+00 : f32}> : (tensor<?x64xbf16>, tensor<?x4xf32>, !moe.plan<4 of 16>) -> tensor<?x64xf32>
    %7 = "moe.matmul"(%arg0, %arg5) <{operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>}> : (tensor<?x64xbf16>, tensor<64x64xbf16>) -> tensor<?x64xf32>
    %8 = "moe.activation"(%7) <{gating = 0 : i32}> ({
    ^bb0(%arg9: f32, %arg10: f32):
      %12 = "arith.negf"(%arg9) <{fastmath = #arith.fastmath<none>}> : (f32) -> f32
      %13 = "math.exp"(%12) <{fastmath = #arith.fastmath<none>}> : (f32) -> f32
      %14 = "arith.constant"() <{value = 1.000000e+00 : f32}> : () -> f32
      %15 = "arith.addf"(%13, %14) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      %16 = "arith.divf"(%arg9, %15) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      %17 = "arith.mulf"(%16, %arg10) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      "moe.yield"(%17) : (f32) -> ()
    }) : (tensor<?x64xf32>) -> tensor<?x32xbf16>
    %9 = "moe.matmul"(%8, %arg6) <{operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>}> : (tensor<?x32xbf16>, tensor<64x32xbf16>) -> tensor<?x64xbf16>
    %10 = "moe.elementwise"(%6, %9) ({
    ^bb0(%arg7: f32, %arg8: f32):
      %11 = "arith.addf"(%arg7, %arg8) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      "moe.yield"(%11) : (f32) -> ()
    }) : (tensor<?x64xf32>, tensor<?x64xbf16>) -> tensor<?x64xbf16>
    "func.return"(%10) : (tensor<?x64xbf16>) -> ()
  }) {moe.layer = 1 : i64} : () -> ()
}) {moe.version = 1 : i64} : () -> ()

