// Experts without a gate: down(relu(up(x))^2).

func.func @layer(
    %x: tensor<?x128xbf16> {moe.name = "hidden_states"},
    %router: tensor<8x128xbf16> {moe.name = "gate"},
    %w1: tensor<8x200x128xbf16> {moe.name = "up"},
    %w2: tensor<8x128x200xbf16> {moe.name = "down"}) -> tensor<?x128xbf16> {
  %logits = moe.matmul %x, %router
      : tensor<?x128xbf16>, tensor<8x128xbf16> -> tensor<?x8xf32>
  %ids, %weights = moe.route sigmoid %logits top 2
      : tensor<?x8xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  %rows, %plan = moe.dispatch %x, %ids
      : tensor<?x128xbf16>, tensor<?x2xi32> -> tensor<?x128xbf16>, !moe.plan<2 of 8>
  %up = moe.expert_matmul %rows, %w1 by %plan
      : tensor<?x128xbf16>, tensor<8x200x128xbf16>, !moe.plan<2 of 8> -> tensor<?x200xf32>
  %hidden = moe.activation %up : tensor<?x200xf32> -> tensor<?x200xbf16> {
  ^bb0(%in: f32):
    %zero = arith.constant 0.0 : f32
    %relu = arith.maximumf %in, %zero : f32
    %square = arith.mulf %relu, %relu : f32
    moe.yield %square
  }
  %down = moe.expert_matmul %hidden, %w2 by %plan
      : tensor<?x200xbf16>, tensor<8x128x200xbf16>, !moe.plan<2 of 8> -> tensor<?x128xbf16>
  %output = moe.combine %down, %weights by %plan
      : tensor<?x128xbf16>, tensor<?x2xf32>, !moe.plan<2 of 8> -> tensor<?x128xbf16>
  return %output : tensor<?x128xbf16>
}
