// Gate and up rows alternate in the weights, which are used as they lie. The
// activation is cos(gate) * (up + 1), which is not zero where its inputs are.

func.func @layer(
    %x: tensor<?x128xbf16> {moe.name = "hidden_states"},
    %router: tensor<8x128xbf16> {moe.name = "gate"},
    %w1: tensor<8x336x128xbf16> {moe.name = "gate_up"},
    %w2: tensor<8x128x168xbf16> {moe.name = "down"}) -> tensor<?x128xbf16> {
  %logits = moe.matmul %x, %router
      : tensor<?x128xbf16>, tensor<8x128xbf16> -> tensor<?x8xf32>
  %ids, %weights = moe.route softmax %logits top 2
      : tensor<?x8xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  %rows, %plan = moe.dispatch %x, %ids
      : tensor<?x128xbf16>, tensor<?x2xi32> -> tensor<?x128xbf16>, !moe.plan<2 of 8>
  %gate_up = moe.expert_matmul %rows, %w1 by %plan
      : tensor<?x128xbf16>, tensor<8x336x128xbf16>, !moe.plan<2 of 8> -> tensor<?x336xf32>
  %hidden = moe.activation interleaved %gate_up : tensor<?x336xf32> -> tensor<?x168xbf16> {
  ^bb0(%gate: f32, %up: f32):
    %one = arith.constant 1.0 : f32
    %cos = math.cos %gate : f32
    %shifted = arith.addf %up, %one : f32
    %product = arith.mulf %cos, %shifted : f32
    moe.yield %product
  }
  %down = moe.expert_matmul %hidden, %w2 by %plan
      : tensor<?x168xbf16>, tensor<8x128x168xbf16>, !moe.plan<2 of 8> -> tensor<?x128xbf16>
  %output = moe.combine %down, %weights by %plan
      : tensor<?x128xbf16>, tensor<?x2xf32>, !moe.plan<2 of 8> -> tensor<?x128xbf16>
  return %output : tensor<?x128xbf16>
}
