// No size is a multiple of a vector or a tile, and the bodies compute in 16 bits.
func.func @layer(
    %x: tensor<?x77xbf16>, %gate: tensor<9x77xbf16>, %bias: tensor<9xbf16>,
    %w1: tensor<9x70x77xbf16>, %w2: tensor<9x77x35xbf16>,
    %side: tensor<1x77xbf16>, %shift: tensor<77xbf16>)
    -> (tensor<?x77xbf16>, tensor<?x3xi64>, tensor<9xi32>, tensor<?x77xbf16>) {
  %logits = moe.matmul %x, %gate : tensor<?x77xbf16>, tensor<9x77xbf16> -> tensor<?x9xbf16>
  %ids, %weights = moe.route softmax %logits top 3 bias(%bias : tensor<9xbf16>)
      groups <keep 2 of 3 by top 1> renormalize(0.0)
      : tensor<?x9xbf16> -> tensor<?x3xi64>, tensor<?x3xf32>
  %rows, %plan = moe.dispatch %x, %ids
      : tensor<?x77xbf16>, tensor<?x3xi64> -> tensor<?x77xbf16>, !moe.plan<3 of 9>
  %gate_up = moe.expert_matmul %rows, %w1 by %plan
      : tensor<?x77xbf16>, tensor<9x70x77xbf16>, !moe.plan<3 of 9> -> tensor<?x70xbf16>
  %hidden = moe.activation interleaved %gate_up : tensor<?x70xbf16> -> tensor<?x35xbf16> {
  ^bb0(%g: f32, %u: f32):
    %g16 = arith.truncf %g : f32 to bf16
    %u16 = arith.truncf %u : f32 to bf16
    %half = arith.constant 0.5 : bf16
    %tanh = math.tanh %g16 : bf16
    %less = arith.cmpf olt, %u16, %half : bf16
    %capped = arith.select %less, %u16, %half : bf16
    %product = arith.mulf %tanh, %capped : bf16
    %wide = arith.extf %product : bf16 to f32
    moe.yield %wide
  }
  %down = moe.expert_matmul %hidden, %w2 by %plan
      : tensor<?x35xbf16>, tensor<9x77x35xbf16>, !moe.plan<3 of 9> -> tensor<?x77xbf16>
  %routed = moe.combine %down, %weights by %plan scale 1.5
      : tensor<?x77xbf16>, tensor<?x3xf32>, !moe.plan<3 of 9> -> tensor<?x77xbf16>
  %column = moe.matmul %x, %side : tensor<?x77xbf16>, tensor<1x77xbf16> -> tensor<?x1xbf16>
  %output = moe.elementwise %routed, %column, %shift
      : tensor<?x77xbf16>, tensor<?x1xbf16>, tensor<77xbf16> -> tensor<?x77xbf16> {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %fma = math.fma %a, %b, %c : f32
    moe.yield %fma
  }
  %counts = moe.expert_counts %plan : !moe.plan<3 of 9> -> tensor<9xi32>
  return %output, %ids, %counts, %x
      : tensor<?x77xbf16>, tensor<?x3xi64>, tensor<9xi32>, tensor<?x77xbf16>
}
