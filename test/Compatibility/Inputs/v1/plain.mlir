module attributes {moe.version = 1 : i64} {
  func.func @layer(%hidden_states: tensor<?x64xbf16> {moe.name = "hidden_states"}, %w_gate: tensor<16x64xbf16> {moe.checkpoint = ["model.layers.{layer}.mlp.gate.weight"], moe.name = "gate"}, %w_gate_bias: tensor<16xf32> {moe.checkpoint = ["model.layers.{layer}.mlp.gate.e_score_correction_bias"], moe.name = "gate_bias"}, %w_gate_up: tensor<16x64x64xbf16> {moe.checkpoint = ["model.layers.{layer}.mlp.experts.{expert}.gate_proj.weight", "model.layers.{layer}.mlp.experts.{expert}.up_proj.weight"], moe.name = "gate_up"}, %w_down: tensor<16x64x32xbf16> {moe.checkpoint = ["model.layers.{layer}.mlp.experts.{expert}.down_proj.weight"], moe.name = "down"}, %w_shared_gate_up: tensor<64x64xbf16> {moe.checkpoint = ["model.layers.{layer}.mlp.shared_experts.gate_proj.weight", "model.layers.{layer}.mlp.shared_experts.up_proj.weight"], moe.name = "shared_gate_up"}, %w_shared_down: tensor<64x32xbf16> {moe.checkpoint = ["model.layers.{layer}.mlp.shared_experts.down_proj.weight"], moe.name = "shared_down"}) -> (tensor<?x64xbf16> {moe.name = "output"}) attributes {moe.layer = 1 : i64} {
    %logits = moe.matmul %hidden_states, %w_gate : tensor<?x64xbf16>, tensor<16x64xbf16> -> tensor<?x16xf32>
    %ids, %weights = moe.route sigmoid %logits top 4 bias(%w_gate_bias : tensor<16xf32>) groups <keep 2 of 4 by top 2> renormalize(9.99999968E-21) : tensor<?x16xf32> -> tensor<?x4xi32>, tensor<?x4xf32>
    %rows, %plan = moe.dispatch %hidden_states, %ids : tensor<?x64xbf16>, tensor<?x4xi32> -> tensor<?x64xbf16>, !moe.plan<4 of 16>
    %gate_up = moe.expert_matmul %rows, %w_gate_up by %plan : tensor<?x64xbf16>, tensor<16x64x64xbf16>, !moe.plan<4 of 16> -> tensor<?x64xf32>
    %hidden = moe.activation stacked %gate_up : tensor<?x64xf32> -> tensor<?x32xbf16> {
    ^bb0(%gate: f32, %up: f32):
      %0 = arith.negf %gate : f32
      %1 = math.exp %0 : f32
      %cst = arith.constant 1.000000e+00 : f32
      %2 = arith.addf %1, %cst : f32
      %3 = arith.divf %gate, %2 : f32
      %4 = arith.mulf %3, %up : f32
      moe.yield %4
    }
    %down = moe.expert_matmul %hidden, %w_down by %plan : tensor<?x32xbf16>, tensor<16x64x32xbf16>, !moe.plan<4 of 16> -> tensor<?x64xbf16>
    %routed = moe.combine %down, %weights by %plan scale 2.500000e+00 : tensor<?x64xbf16>, tensor<?x4xf32>, !moe.plan<4 of 16> -> tensor<?x64xf32>
    %shared_gate_up = moe.matmul %hidden_states, %w_shared_gate_up : tensor<?x64xbf16>, tensor<64x64xbf16> -> tensor<?x64xf32>
    %shared_hidden = moe.activation stacked %shared_gate_up : tensor<?x64xf32> -> tensor<?x32xbf16> {
    ^bb0(%gate: f32, %up: f32):
      %0 = arith.negf %gate : f32
      %1 = math.exp %0 : f32
      %cst = arith.constant 1.000000e+00 : f32
      %2 = arith.addf %1, %cst : f32
      %3 = arith.divf %gate, %2 : f32
      %4 = arith.mulf %3, %up : f32
      moe.yield %4
    }
    %shared = moe.matmul %shared_hidden, %w_shared_down : tensor<?x32xbf16>, tensor<64x32xbf16> -> tensor<?x64xbf16>
    %output = moe.elementwise %routed, %shared : tensor<?x64xf32>, tensor<?x64xbf16> -> tensor<?x64xbf16> {
    ^bb0(%in: f32, %in_0: f32):
      %0 = arith.addf %in, %in_0 : f32
      moe.yield %0
    }
    return %output : tensor<?x64xbf16>
  }
}
