// Kernels take a constant matrix, a slice with gaps, and one that is not aligned.

func.func @layer(%x: tensor<?x8xf16> {moe.name = "hidden_states"},
                 %wide: tensor<16xf16> {moe.name = "wide"}) -> tensor<?x8xf32> {
  %w = arith.constant dense<[[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]]> : tensor<1x8xf16>
  %sums = moe.matmul %x, %w : tensor<?x8xf16>, tensor<1x8xf16> -> tensor<?x1xf32>
  %even = tensor.extract_slice %wide[0] [8] [2] : tensor<16xf16> to tensor<8xf16>
  %shifted = tensor.extract_slice %wide[1] [8] [1] : tensor<16xf16> to tensor<8xf16>
  %output = moe.elementwise %sums, %even, %shifted
      : tensor<?x1xf32>, tensor<8xf16>, tensor<8xf16> -> tensor<?x8xf32> {
  ^bb0(%sum: f32, %factor: f32, %term: f32):
    %value = math.fma %sum, %factor, %term : f32
    moe.yield %value
  }
  return %output : tensor<?x8xf32>
}
