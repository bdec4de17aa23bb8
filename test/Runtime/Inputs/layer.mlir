// Inputs and weights alternate, and one result is static.
func.func @free(%x: tensor<?x8xf32>, %experts: tensor<4x8x8xf32> {moe.name = "experts"},
                %ids: tensor<?x2xi32> {moe.name = "ids"}, %weights: tensor<?x2xf32> {moe.name = "weights"})
    -> (tensor<?x8xf32>, tensor<4xi32> {moe.name = "counts"}) {
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x8xf32>, tensor<?x2xi32> -> tensor<?x8xf32>, !moe.plan<2 of 4>
  %products = moe.expert_matmul %rows, %experts by %plan
      : tensor<?x8xf32>, tensor<4x8x8xf32>, !moe.plan<2 of 4> -> tensor<?x8xf32>
  %y = moe.combine %products, %weights by %plan
      : tensor<?x8xf32>, tensor<?x2xf32>, !moe.plan<2 of 4> -> tensor<?x8xf32>
  %counts = moe.expert_counts %plan : !moe.plan<2 of 4> -> tensor<4xi32>
  return %y, %counts : tensor<?x8xf32>, tensor<4xi32>
}
