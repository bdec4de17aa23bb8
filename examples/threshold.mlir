// Threshold routing: of a token's best four experts, only those whose weight
// reaches 0.2 compute. A slot with the id -1 gets no row and adds nothing. On the
// GPU the comparison runs in the routing's launch.

#slot = affine_map<(token, slot) -> (token, slot)>

func.func @layer(
    %x: tensor<?x64xbf16> {moe.name = "hidden_states"},
    %router: tensor<16x64xbf16> {moe.name = "gate"},
    %w1: tensor<16x64x64xbf16> {moe.name = "gate_up"},
    %w2: tensor<16x64x32xbf16> {moe.name = "down"})
    -> tensor<?x64xbf16> {
  %logits = moe.matmul %x, %router
      : tensor<?x64xbf16>, tensor<16x64xbf16> -> tensor<?x16xf32>
  %ids, %weights = moe.route softmax %logits top 4 renormalize(0.0)
      : tensor<?x16xf32> -> tensor<?x4xi32>, tensor<?x4xf32>
  %kept = linalg.generic {indexing_maps = [#slot, #slot],
                          iterator_types = ["parallel", "parallel"]}
      ins(%weights : tensor<?x4xf32>) outs(%ids : tensor<?x4xi32>) {
  ^bb0(%weight: f32, %id: i32):
    %threshold = arith.constant 0.2 : f32
    %none = arith.constant -1 : i32
    %is_kept = arith.cmpf oge, %weight, %threshold : f32
    %result = arith.select %is_kept, %id, %none : i32
    linalg.yield %result : i32
  } -> tensor<?x4xi32>

  %rows, %plan = moe.dispatch %x, %kept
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
  %output = moe.combine %down, %weights by %plan
      : tensor<?x64xbf16>, tensor<?x4xf32>, !moe.plan<4 of 16> -> tensor<?x64xbf16>
  return %output : tensor<?x64xbf16>
}
