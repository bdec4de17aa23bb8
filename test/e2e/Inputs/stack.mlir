// Three blocks in a loop, each with its slice of the weights, and their residual.

func.func @layer(
    %x: tensor<?x64xbf16> {moe.name = "hidden_states"},
    %ids: tensor<?x4xi32> {moe.name = "topk_ids"},
    %weights: tensor<?x4xf32> {moe.name = "topk_weights"},
    %all_w1: tensor<3x16x64x64xbf16> {moe.name = "gate_up"},
    %all_w2: tensor<3x16x64x32xbf16> {moe.name = "down"}) -> tensor<?x64xbf16> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %output = scf.for %layer = %c0 to %c3 step %c1 iter_args(%state = %x) -> tensor<?x64xbf16> {
    %w1 = tensor.extract_slice %all_w1[%layer, 0, 0, 0] [1, 16, 64, 64] [1, 1, 1, 1]
        : tensor<3x16x64x64xbf16> to tensor<16x64x64xbf16>
    %w2 = tensor.extract_slice %all_w2[%layer, 0, 0, 0] [1, 16, 64, 32] [1, 1, 1, 1]
        : tensor<3x16x64x32xbf16> to tensor<16x64x32xbf16>
    %rows, %plan = moe.dispatch %state, %ids
        : tensor<?x64xbf16>, tensor<?x4xi32> -> tensor<?x64xbf16>, !moe.plan<4 of 16>
    %gate_up = moe.expert_matmul %rows, %w1 by %plan
        : tensor<?x64xbf16>, tensor<16x64x64xbf16>, !moe.plan<4 of 16> -> tensor<?x64xf32>
    %hidden = moe.activation stacked %gate_up : tensor<?x64xf32> -> tensor<?x32xbf16> {
    ^bb0(%gate: f32, %up: f32):
      %one = arith.constant 1.0 : f32
      %negated = arith.negf %gate : f32
      %exp = math.exp %negated : f32
      %divisor = arith.addf %one, %exp : f32
      %silu = arith.divf %gate, %divisor : f32
      %product = arith.mulf %silu, %up : f32
      moe.yield %product
    }
    %down = moe.expert_matmul %hidden, %w2 by %plan
        : tensor<?x32xbf16>, tensor<16x64x32xbf16>, !moe.plan<4 of 16> -> tensor<?x64xbf16>
    %routed = moe.combine %down, %weights by %plan
        : tensor<?x64xbf16>, tensor<?x4xf32>, !moe.plan<4 of 16> -> tensor<?x64xbf16>
    %next = arith.addf %state, %routed : tensor<?x64xbf16>
    scf.yield %next : tensor<?x64xbf16>
  }
  return %output : tensor<?x64xbf16>
}
