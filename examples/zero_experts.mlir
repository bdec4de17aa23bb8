// Zero-computation experts, as in LongCat: the router has 24 ids, but only the
// first 16 are experts with weights. The others pass their token through.

#element = affine_map<(row, column) -> (row, column)>
#row = affine_map<(row, column) -> (row)>

func.func @layer(
    %x: tensor<?x64xbf16> {moe.name = "hidden_states"},
    %router: tensor<24x64xbf16> {moe.name = "gate"},
    %w1: tensor<16x64x64xbf16> {moe.name = "gate_up"},
    %w2: tensor<16x64x32xbf16> {moe.name = "down"})
    -> tensor<?x64xbf16> {
  %logits = moe.matmul %x, %router
      : tensor<?x64xbf16>, tensor<24x64xbf16> -> tensor<?x24xf32>
  %ids, %weights = moe.route softmax %logits top 4
      : tensor<?x24xf32> -> tensor<?x4xi32>, tensor<?x4xf32>
  %rows, %plan = moe.dispatch %x, %ids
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
      : tensor<?x64xbf16>, tensor<?x4xf32>, !moe.plan<4 of 16> -> tensor<?x64xf32>

  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %count = tensor.dim %x, %c0 : tensor<?x64xbf16>
  %empty = tensor.empty(%count) : tensor<?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
  %passed = linalg.generic {indexing_maps = [#element, #element, #row],
                            iterator_types = ["parallel", "reduction"]}
      ins(%ids, %weights : tensor<?x4xi32>, tensor<?x4xf32>)
      outs(%zeros : tensor<?xf32>) {
  ^bb0(%id: i32, %weight: f32, %sum: f32):
    %experts = arith.constant 16 : i32
    %is_zero_expert = arith.cmpi sge, %id, %experts : i32
    %term = arith.select %is_zero_expert, %weight, %zero : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<?xf32>
  %factor = tensor.expand_shape %passed [[0, 1]] output_shape [%count, 1]
      : tensor<?xf32> into tensor<?x1xf32>
  %output = moe.elementwise %routed, %factor, %x
      : tensor<?x64xf32>, tensor<?x1xf32>, tensor<?x64xbf16> -> tensor<?x64xbf16> {
  ^bb0(%sum: f32, %weight: f32, %element: f32):
    %term = arith.mulf %weight, %element : f32
    %value = arith.addf %sum, %term : f32
    moe.yield %value
  }
  return %output : tensor<?x64xbf16>
}
