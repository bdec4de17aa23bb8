"builtin.module"() ({
  "func.func"() <{arg_attrs = [{moe.name = "hidden_states"}, {moe.checkpoint = ["model.layers.{layer}.{block_sparse_moe|mlp}.gate.weight"], moe.name = "gate"}, {moe.alternatives = [["model.layers.{layer}.{block_sparse_moe|mlp}.experts.gate_up_proj"]], moe.checkpoint = ["model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w1.weight", "model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w3.weight"], moe.name = "gate_up"}, {moe.alternatives = [["model.layers.{layer}.{block_sparse_moe|mlp}.experts.gate_up_proj_{scale_inv|scale}"]], moe.checkpoint = ["model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w1.{weight_scale_inv|weight_scale|scale}", "model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w3.{weight_scale_inv|weight_scale|scale}"], moe.name = "gate_up_scales"}, {moe.alternatives = [["model.layers.{layer}.{block_sparse_moe|mlp}.experts.gate_up_proj_{input|activation}_scale"]], moe.checkpoint = ["model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w1.{input_scale|activation_scale}", "model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w3.{input_scale|activation_scale}"], moe.largest = 4 : i64, moe.name = "gate_up_input_scale"}, {moe.alternatives = [["model.layers.{layer}.{block_sparse_moe|mlp}.experts.down_proj"]], moe.checkpoint = ["model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w2.weight"], moe.name = "down"}, {moe.alternatives = [["model.layers.{layer}.{block_sparse_moe|mlp}.experts.down_proj_{scale_inv|scale}"]], moe.checkpoint = ["model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w2.{weight_scale_inv|weight_scale|scale}"], moe.name = "down_scales"}, {moe.alternatives = [["model.layers.{layer}.{block_sparse_moe|mlp}.experts.down_proj_{input|activation}_scale"]], moe.checkpoint = ["model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w2.{input_scale|activation_scale}"], moe.largest = 4 : i64, moe.name = "down_input_scale"}], function_type = (tensor<?x144xbf16>, tensor<4x144xbf16>, tensor<4x192x144xf8E4M3FN>, tensor<4x2x1xf32>, tensor<1xf32>, tensor<4x144x96xf8E4M3FN>, tensor<4x1x1xf32>, tensor<1xf32>) -> tensor<?x144xbf16>, res_attrs = [{moe.name = "output"}], sym_name = "layer"}> ({
  ^bb0(%arg0: tensor<?x144xbf16>, %arg1: tensor<4x144xbf16>, %arg2: tensor<4x192x144xf8E4M3FN>, %arg3: tensor<4x2x1xf32>, %arg4: tensor<1xf32>, %arg5: tensor<4x144x96xf8E4M3FN>, %arg6: tensor<4x1x1xf32>, %arg7: tensor<1xf32>):
    %0 = "moe.matmul"(%arg0, %arg1) <{operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>}> : (tensor<?x144xbf16>, tensor<4x144xbf16>) -> tensor<?x4xf32>
    %1:2 = "moe.route"(%0) <{operandSegmentSizes = array<i32: 1, 0, 0>, renormalize = 0.000000e+00 : f32, score = 0 : i32, top_k = 2 : i64}> : (tensor<?x4xf32>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
    %2:2 = "moe.dispatch"(%arg0, %1#0) : (tensor<?x144xbf16>, tensor<?x2xi32>) -> (tensor<?x144xbf16>, !moe.plan<2 of 4>)
    %3 = "moe.expert_matmul"(%2#0, %arg2, %2#1, %arg3, %arg4) <{format = #moe.format<e4m3 block 96 x 144>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>}> : (tensor<?x144xbf16>, tensor<4x192x144xf8E4M3FN>, !moe.plan<2 of 4>, tensor<4x2x1xf32>, tensor<1xf32>) -> tensor<?x192xf32>
    %4 = "moe.activation"(%3) <{gating = 0 : i32}> ({
    ^bb0(%arg8: f32, %arg9: f32):
      %7 = "arith.negf"(%arg8) <{fastmath = #arith.fastmath<none>}> : (f32) -> f32
      %8 = "math.exp"(%7) <{fastmath = #arith.fastmath<none>}> : (f32) -> f32
      %9 = "arith.constant"() <{value = 1.000000e+00 : f32}> : () -> f32
      %10 = "arith.addf"(%8, %9) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      %11 = "arith.divf"(%arg8, %10) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      %12 = "arith.mulf"(%11, %arg9) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      "moe.yield"(%12) : (f32) -> ()
    }) : (tensor<?x192xf32>) -> tensor<?x96xbf16>
    %5 = "moe.expert_matmul"(%4, %arg5, %2#1, %arg6, %arg7) <{format = #moe.format<e4m3 block 144 x 96>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>}> : (tensor<?x96xbf16>, tensor<4x144x96xf8E4M3FN>, !moe.plan<2 of 4>, tensor<4x1x1xf32>, tensor<1xf32>) -> tensor<?x144xbf16>
    %6 = "moe.combine"(%5, %1#1, %2#1) <{scale = 1.000000e+00 : f32}> : (tensor<?x144xbf16>, tensor<?x2xf32>, !moe.plan<2 of 4>) -> tensor<?x144xbf16>
    "func.return"(%6) : (tensor<?x144xbf16>) -> ()
  }) {moe.layer = 0 : i64} : () -> ()
}) {moe.version = 1 : i64} : () -> ()

