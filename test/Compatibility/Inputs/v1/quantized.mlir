module attributes {moe.version = 1 : i64} {
  func.func @layer(%hidden_states: tensor<?x144xbf16> {moe.name = "hidden_states"}, %w_gate: tensor<4x144xbf16> {moe.checkpoint = ["model.layers.{layer}.{block_sparse_moe|mlp}.gate.weight"], moe.name = "gate"}, %w_gate_up: tensor<4x192x144xf8E4M3FN> {moe.alternatives = [["model.layers.{layer}.{block_sparse_moe|mlp}.experts.gate_up_proj"]], moe.checkpoint = ["model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w1.weight", "model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w3.weight"], moe.name = "gate_up"}, %w_gate_up_scales: tensor<4x2x1xf32> {moe.alternatives = [["model.layers.{layer}.{block_sparse_moe|mlp}.experts.gate_up_proj_{scale_inv|scale}"]], moe.checkpoint = ["model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w1.{weight_scale_inv|weight_scale|scale}", "model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w3.{weight_scale_inv|weight_scale|scale}"], moe.name = "gate_up_scales"}, %w_gate_up_input_scale: tensor<1xf32> {moe.alternatives = [["model.layers.{layer}.{block_sparse_moe|mlp}.experts.gate_up_proj_{input|activation}_scale"]], moe.checkpoint = ["model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w1.{input_scale|activation_scale}", "model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w3.{input_scale|activation_scale}"], moe.largest = 4 : i64, moe.name = "gate_up_input_scale"}, %w_down: tensor<4x144x96xf8E4M3FN> {moe.alternatives = [["model.layers.{layer}.{block_sparse_moe|mlp}.experts.down_proj"]], moe.checkpoint = ["model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w2.weight"], moe.name = "down"}, %w_down_scales: tensor<4x1x1xf32> {moe.alternatives = [["model.layers.{layer}.{block_sparse_moe|mlp}.experts.down_proj_{scale_inv|scale}"]], moe.checkpoint = ["model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w2.{weight_scale_inv|weight_scale|scale}"], moe.name = "down_scales"}, %w_down_input_scale: tensor<1xf32> {moe.alternatives = [["model.layers.{layer}.{block_sparse_moe|mlp}.experts.down_proj_{input|activation}_scale"]], moe.checkpoint = ["model.layers.{layer}.{block_sparse_moe|mlp}.experts.{expert}.w2.{input_scale|activation_scale}"], moe.largest = 4 : i64, moe.name = "down_input_scale"}) -> (tensor<?x144xbf16> {moe.name = "output"}) attributes {moe.layer = 0 : i64} {
    %logits = moe.matmul %hidden_states, %w_gate : tensor<?x144xbf16>, tensor<4x144xbf16> -> tensor<?x4xf32>
    %ids, %weights = moe.route softmax %logits top 2 renormalize(0.000000e+00) : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
    %rows, %plan = moe.dispatch %hidden_states, %ids : tensor<?x144xbf16>, tensor<?x2xi32> -> tensor<?x144xbf16>, !moe.plan<2 of 4>
    %gate_up = moe.expert_matmul %rows, %w_gate_up by %plan format <e4m3 block 96 x 144> scales(%w_gate_up_scales : tensor<4x2x1xf32>) input_scale(%w_gate_up_input_scale : tensor<1xf32>) : tensor<?x144xbf16>, tensor<4x192x144xf8E4M3FN>, !moe.plan<2 of 4> -> tensor<?x192xf32>
    %hidden = moe.activation stacked %gate_up : tensor<?x192xf32> -> tensor<?x96xbf16> {
    ^bb0(%gate: f32, %up: f32):
      %0 = arith.negf %gate : f32
      %1 = math.exp %0 : f32
      %cst = arith.constant 1.000000e+00 : f32
      %2 = arith.addf %1, %cst : f32
      %3 = arith.divf %gate, %2 : f32
      %4 = arith.mulf %3, %up : f32
      moe.yield %4
    }
    %down = moe.expert_matmul %hidden, %w_down by %plan format <e4m3 block 144 x 96> scales(%w_down_scales : tensor<4x1x1xf32>) input_scale(%w_down_input_scale : tensor<1xf32>) : tensor<?x96xbf16>, tensor<4x144x96xf8E4M3FN>, !moe.plan<2 of 4> -> tensor<?x144xbf16>
    %routed = moe.combine %down, %weights by %plan : tensor<?x144xbf16>, tensor<?x2xf32>, !moe.plan<2 of 4> -> tensor<?x144xbf16>
    return %routed : tensor<?x144xbf16>
  }
}
