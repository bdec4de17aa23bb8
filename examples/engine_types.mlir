// A layer as an inference engine might want it: it takes the engine's own bf16
// logits, and also returns i64 ids and each expert's row count.

func.func @layer(
    %x: tensor<?x64xbf16> {moe.name = "hidden_states"},
    %logits: tensor<?x20xbf16> {moe.name = "router_logits"},
    %w1: tensor<20x64x64xbf16> {moe.name = "gate_up"},
    %w2: tensor<20x64x32xbf16> {moe.name = "down"})
    -> (tensor<?x64xbf16> {moe.name = "output"},
        tensor<?x3xi64> {moe.name = "ids"},
        tensor<20xi32> {moe.name = "counts"}) {
  %ids, %weights = moe.route sigmoid %logits top 3 renormalize(0.0)
      : tensor<?x20xbf16> -> tensor<?x3xi64>, tensor<?x3xf32>
  %rows, %plan = moe.dispatch %x, %ids
      : tensor<?x64xbf16>, tensor<?x3xi64> -> tensor<?x64xbf16>, !moe.plan<3 of 20>
  %gate_up = moe.expert_matmul %rows, %w1 by %plan
      : tensor<?x64xbf16>, tensor<20x64x64xbf16>, !moe.plan<3 of 20> -> tensor<?x64xf32>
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
      : tensor<?x32xbf16>, tensor<20x64x32xbf16>, !moe.plan<3 of 20> -> tensor<?x64xbf16>
  %output = moe.combine %down, %weights by %plan
      : tensor<?x64xbf16>, tensor<?x3xf32>, !moe.plan<3 of 20> -> tensor<?x64xbf16>
  %counts = moe.expert_counts %plan : !moe.plan<3 of 20> -> tensor<20xi32>
  return %output, %ids, %counts : tensor<?x64xbf16>, tensor<?x3xi64>, tensor<20xi32>
}
