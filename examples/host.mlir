// A host's program with an MoE layer in it. Twice over, it adds the layer's
// output to a batch of 2 x 2 tokens. The weights are constants: token t prefers
// expert t, and expert e multiplies by e + 1.
func.func private @printMemrefF32(tensor<*xf32>)

func.func @main() {
  %batch = arith.constant dense<[[[1., 0., 0., 0.], [0., 1., 0., 0.]],
                                 [[0., 0., 1., 0.], [0., 0., 0., 1.]]]> : tensor<2x2x4xf32>
  %gate = arith.constant dense<
      [[1., 0., 0., 0.], [0., 1., 0., 0.], [0., 0., 1., 0.], [0., 0., 0., 1.]]> : tensor<4x4xf32>
  %experts = arith.constant dense<[
      [[1., 0., 0., 0.], [0., 1., 0., 0.], [0., 0., 1., 0.], [0., 0., 0., 1.]],
      [[2., 0., 0., 0.], [0., 2., 0., 0.], [0., 0., 2., 0.], [0., 0., 0., 2.]],
      [[3., 0., 0., 0.], [0., 3., 0., 0.], [0., 0., 3., 0.], [0., 0., 0., 3.]],
      [[4., 0., 0., 0.], [0., 4., 0., 0.], [0., 0., 4., 0.], [0., 0., 0., 4.]]]> : tensor<4x4x4xf32>
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %two = arith.constant 2 : index

  %tokens = tensor.collapse_shape %batch [[0, 1], [2]] : tensor<2x2x4xf32> into tensor<4x4xf32>
  %result = scf.for %step = %zero to %two step %one iter_args(%state = %tokens) -> tensor<4x4xf32> {
    %x = tensor.cast %state : tensor<4x4xf32> to tensor<?x4xf32>

    %logits = moe.matmul %x, %gate : tensor<?x4xf32>, tensor<4x4xf32> -> tensor<?x4xf32>
    %ids, %weights = moe.route softmax %logits top 2 renormalize(0.0)
        : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
    %rows, %plan = moe.dispatch %x, %ids
        : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 4>
    %products = moe.expert_matmul %rows, %experts by %plan
        : tensor<?x4xf32>, tensor<4x4x4xf32>, !moe.plan<2 of 4> -> tensor<?x4xf32>
    %y = moe.combine %products, %weights by %plan
        : tensor<?x4xf32>, tensor<?x2xf32>, !moe.plan<2 of 4> -> tensor<?x4xf32>

    %update = tensor.cast %y : tensor<?x4xf32> to tensor<4x4xf32>
    %sum = linalg.add ins(%state, %update : tensor<4x4xf32>, tensor<4x4xf32>)
        outs(%state : tensor<4x4xf32>) -> tensor<4x4xf32>
    scf.yield %sum : tensor<4x4xf32>
  }

  %printed = tensor.cast %result : tensor<4x4xf32> to tensor<*xf32>
  call @printMemrefF32(%printed) : (tensor<*xf32>) -> ()
  return
}
