// Each way to route, with its ids and weights as results.
func.func @layer(
    %logits: tensor<?x70xf32> {moe.name = "router_logits"},
    %input_ids: tensor<?xi64> {moe.name = "input_ids"},
    %table: tensor<50x3xi64> {moe.name = "table"},
    %bias: tensor<70xf32> {moe.name = "gate_bias"})
    -> (tensor<?x3xf32> {moe.name = "softmax_weights"},
        tensor<?x3xi32> {moe.name = "softmax_ids"},
        tensor<?x3xf32> {moe.name = "sigmoid_weights"},
        tensor<?x3xi32> {moe.name = "sigmoid_ids"},
        tensor<?x3xf32> {moe.name = "softplus_weights"},
        tensor<?x3xi32> {moe.name = "softplus_ids"},
        tensor<?x3xf32> {moe.name = "clamped_weights"},
        tensor<?x3xi32> {moe.name = "clamped_ids"},
        tensor<?x3xf32> {moe.name = "given_weights"},
        tensor<?x3xi64> {moe.name = "given_ids"}) {
  %softmax:2 = moe.route softmax %logits top 3 by_logits
      : tensor<?x70xf32> -> tensor<?x3xi32>, tensor<?x3xf32>
  %sigmoid:2 = moe.route sigmoid %logits top 3 by_logits
      : tensor<?x70xf32> -> tensor<?x3xi32>, tensor<?x3xf32>
  %softplus:2 = moe.route sqrt_softplus %logits top 3
      bias(%bias : tensor<70xf32>)
      : tensor<?x70xf32> -> tensor<?x3xi32>, tensor<?x3xf32>
  %clamped:2 = moe.route softmax %logits top 3 bias(%bias : tensor<70xf32>)
      groups <keep 2 of 5 by top 1> renormalize(0.1 clamp)
      : tensor<?x70xf32> -> tensor<?x3xi32>, tensor<?x3xf32>
  %fixed = moe.lookup %table[%input_ids]
      : tensor<50x3xi64>, tensor<?xi64> -> tensor<?x3xi64>
  %given:2 = moe.route sqrt_softplus %logits top 3
      given(%fixed : tensor<?x3xi64>) renormalize(0.0)
      : tensor<?x70xf32> -> tensor<?x3xi64>, tensor<?x3xf32>
  return %softmax#1, %softmax#0, %sigmoid#1, %sigmoid#0, %softplus#1,
         %softplus#0, %clamped#1, %clamped#0, %given#1, %given#0
      : tensor<?x3xf32>, tensor<?x3xi32>, tensor<?x3xf32>, tensor<?x3xi32>,
        tensor<?x3xf32>, tensor<?x3xi32>, tensor<?x3xf32>, tensor<?x3xi32>,
        tensor<?x3xf32>, tensor<?x3xi64>
}
