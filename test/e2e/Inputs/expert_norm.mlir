// An RMS norm after each expert, with a gain for each expert.

#element = affine_map<(row, column) -> (row, column)>
#row = affine_map<(row, column) -> (row)>

func.func @layer(
    %x: tensor<?x64xbf16> {moe.name = "hidden_states"},
    %table: tensor<16x64xbf16> {moe.name = "norm"},
    %router: tensor<16x64xbf16> {moe.name = "gate"},
    %w1: tensor<16x64x64xbf16> {moe.name = "gate_up"},
    %w2: tensor<16x64x32xbf16> {moe.name = "down"})
    -> tensor<?x64xbf16> {
  %logits = moe.matmul %x, %router
      : tensor<?x64xbf16>, tensor<16x64xbf16> -> tensor<?x16xf32>
  %ids, %weights = moe.route softmax %logits top 4 renormalize(0.0)
      : tensor<?x16xf32> -> tensor<?x4xi32>, tensor<?x4xf32>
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
  %gains = moe.expert_lookup %table by %plan
      : tensor<16x64xbf16>, !moe.plan<4 of 16> -> tensor<?x64xbf16>
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %count = tensor.dim %down, %c0 : tensor<?x64xbf16>
  %empty = tensor.empty(%count) : tensor<?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
  %squares = linalg.reduce ins(%down : tensor<?x64xbf16>) outs(%zeros : tensor<?xf32>)
      dimensions = [1] (%element: bf16, %sum: f32) {
    %wide = arith.extf %element : bf16 to f32
    %square = arith.mulf %wide, %wide : f32
    %next = arith.addf %sum, %square : f32
    linalg.yield %next : f32
  }
  %blank = tensor.empty(%count) : tensor<?x64xbf16>
  %normed = linalg.generic {indexing_maps = [#element, #row, #element, #element],
                            iterator_types = ["parallel", "parallel"]}
      ins(%down, %squares, %gains : tensor<?x64xbf16>, tensor<?xf32>, tensor<?x64xbf16>)
      outs(%blank : tensor<?x64xbf16>) {
  ^bb0(%element: bf16, %sum: f32, %weight: bf16, %unused: bf16):
    %width = arith.constant 64.0 : f32
    %epsilon = arith.constant 1.0e-6 : f32
    %mean = arith.divf %sum, %width : f32
    %padded = arith.addf %mean, %epsilon : f32
    %factor = math.rsqrt %padded : f32
    %wide = arith.extf %element : bf16 to f32
    %wide_weight = arith.extf %weight : bf16 to f32
    %unit = arith.mulf %wide, %factor : f32
    %scaled = arith.mulf %unit, %wide_weight : f32
    %result = arith.truncf %scaled : f32 to bf16
    linalg.yield %result : bf16
  } -> tensor<?x64xbf16>
  %output = moe.combine %normed, %weights by %plan
      : tensor<?x64xbf16>, tensor<?x4xf32>, !moe.plan<4 of 16> -> tensor<?x64xbf16>
  return %output : tensor<?x64xbf16>
}
