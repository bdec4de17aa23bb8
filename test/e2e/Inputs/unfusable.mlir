// The dispatched rows, the first product and the combined sum each have two
// uses, so none can be fused away. The caller's ids are i64.

func.func @layer(
    %x: tensor<?x72xbf16> {moe.name = "hidden_states"},
    %ids: tensor<?x2xi64> {moe.name = "topk_ids"},
    %weights: tensor<?x2xf32> {moe.name = "topk_weights"},
    %w1: tensor<6x80x72xbf16> {moe.name = "gate_up"},
    %w2: tensor<6x72x40xbf16> {moe.name = "down"})
    -> (tensor<?x72xbf16> {moe.name = "output"}, tensor<?x72xf32> {moe.name = "routed"}) {
  %rows, %plan = moe.dispatch %x, %ids
      : tensor<?x72xbf16>, tensor<?x2xi64> -> tensor<?x72xbf16>, !moe.plan<2 of 6>
  %gate_up = moe.expert_matmul %rows, %w1 by %plan
      : tensor<?x72xbf16>, tensor<6x80x72xbf16>, !moe.plan<2 of 6> -> tensor<?x80xf32>
  %stacked = moe.activation stacked %gate_up : tensor<?x80xf32> -> tensor<?x40xf32> {
  ^bb0(%gate: f32, %up: f32):
    %product = arith.mulf %gate, %up : f32
    moe.yield %product
  }
  %interleaved = moe.activation interleaved %gate_up : tensor<?x80xf32> -> tensor<?x40xbf16> {
  ^bb0(%gate: f32, %up: f32):
    %difference = arith.subf %gate, %up : f32
    moe.yield %difference
  }
  %hidden = moe.elementwise %stacked, %interleaved
      : tensor<?x40xf32>, tensor<?x40xbf16> -> tensor<?x40xbf16> {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    moe.yield %sum
  }
  %down = moe.expert_matmul %hidden, %w2 by %plan
      : tensor<?x40xbf16>, tensor<6x72x40xbf16>, !moe.plan<2 of 6> -> tensor<?x72xbf16>
  %residual = moe.elementwise %down, %rows
      : tensor<?x72xbf16>, tensor<?x72xbf16> -> tensor<?x72xf32> {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    moe.yield %sum
  }
  %routed = moe.combine %residual, %weights by %plan scale 0.5
      : tensor<?x72xf32>, tensor<?x2xf32>, !moe.plan<2 of 6> -> tensor<?x72xf32>
  %output = moe.activation %routed : tensor<?x72xf32> -> tensor<?x72xbf16> {
  ^bb0(%in: f32):
    %magnitude = math.absf %in : f32
    moe.yield %magnitude
  }
  return %output, %routed : tensor<?x72xbf16>, tensor<?x72xf32>
}
