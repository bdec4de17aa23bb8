// Qwen3-30B-A3B's layer, with a rank-16 adapter beside both projections of each
// expert. The adapters' scale is taken to be part of their B matrices.

!plan = !moe.plan<8 of 128>

func.func @layer(
    %x: tensor<?x2048xbf16> {moe.name = "hidden_states"},
    %router: tensor<128x2048xbf16> {moe.name = "gate"},
    %w1: tensor<128x1536x2048xbf16> {moe.name = "gate_up"},
    %a1: tensor<128x16x2048xbf16> {moe.name = "gate_up_a"},
    %b1: tensor<128x1536x16xbf16> {moe.name = "gate_up_b"},
    %w2: tensor<128x2048x768xbf16> {moe.name = "down"},
    %a2: tensor<128x16x768xbf16> {moe.name = "down_a"},
    %b2: tensor<128x2048x16xbf16> {moe.name = "down_b"})
    -> tensor<?x2048xbf16> {
  %logits = moe.matmul %x, %router
      : tensor<?x2048xbf16>, tensor<128x2048xbf16> -> tensor<?x128xf32>
  %ids, %weights = moe.route softmax %logits top 8 renormalize(0.0)
      : tensor<?x128xf32> -> tensor<?x8xi32>, tensor<?x8xf32>
  %rows, %plan = moe.dispatch %x, %ids
      : tensor<?x2048xbf16>, tensor<?x8xi32> -> tensor<?x2048xbf16>, !plan

  %base = moe.expert_matmul %rows, %w1 by %plan
      : tensor<?x2048xbf16>, tensor<128x1536x2048xbf16>, !plan -> tensor<?x1536xf32>
  %waist = moe.expert_matmul %rows, %a1 by %plan
      : tensor<?x2048xbf16>, tensor<128x16x2048xbf16>, !plan -> tensor<?x16xbf16>
  %delta = moe.expert_matmul %waist, %b1 by %plan
      : tensor<?x16xbf16>, tensor<128x1536x16xbf16>, !plan -> tensor<?x1536xf32>
  %gate_up = moe.elementwise %base, %delta
      : tensor<?x1536xf32>, tensor<?x1536xf32> -> tensor<?x1536xf32> {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    moe.yield %sum
  }

  %hidden = moe.activation stacked %gate_up
      : tensor<?x1536xf32> -> tensor<?x768xbf16> {
  ^bb0(%gate: f32, %up: f32):
    %one = arith.constant 1.0 : f32
    %negated = arith.negf %gate : f32
    %exp = math.exp %negated : f32
    %divisor = arith.addf %one, %exp : f32
    %silu = arith.divf %gate, %divisor : f32
    %product = arith.mulf %silu, %up : f32
    moe.yield %product
  }

  %base2 = moe.expert_matmul %hidden, %w2 by %plan
      : tensor<?x768xbf16>, tensor<128x2048x768xbf16>, !plan -> tensor<?x2048xf32>
  %waist2 = moe.expert_matmul %hidden, %a2 by %plan
      : tensor<?x768xbf16>, tensor<128x16x768xbf16>, !plan -> tensor<?x16xbf16>
  %delta2 = moe.expert_matmul %waist2, %b2 by %plan
      : tensor<?x16xbf16>, tensor<128x2048x16xbf16>, !plan -> tensor<?x2048xf32>
  %down = moe.elementwise %base2, %delta2
      : tensor<?x2048xf32>, tensor<?x2048xf32> -> tensor<?x2048xbf16> {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    moe.yield %sum
  }

  %output = moe.combine %down, %weights by %plan
      : tensor<?x2048xbf16>, tensor<?x8xf32>, !plan -> tensor<?x2048xbf16>
  return %output : tensor<?x2048xbf16>
}
