// The layer that run_layer.c and run_layer_cuda.c call: a gate picks two of
// four experts, and each expert is one matrix.
func.func @layer(
    %x: tensor<?x64xbf16> {moe.name = "hidden_states"},
    %gate: tensor<4x64xbf16> {moe.name = "gate"},
    %experts: tensor<4x64x64xbf16> {moe.name = "experts"})
    -> (tensor<?x64xf32> {moe.name = "output"}) {
  %logits = moe.matmul %x, %gate
      : tensor<?x64xbf16>, tensor<4x64xbf16> -> tensor<?x4xf32>
  %ids, %weights = moe.route softmax %logits top 2 renormalize(0.0)
      : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  %rows, %plan = moe.dispatch %x, %ids
      : tensor<?x64xbf16>, tensor<?x2xi32>
      -> tensor<?x64xbf16>, !moe.plan<2 of 4>
  %products = moe.expert_matmul %rows, %experts by %plan
      : tensor<?x64xbf16>, tensor<4x64x64xbf16>, !moe.plan<2 of 4>
      -> tensor<?x64xbf16>
  %output = moe.combine %products, %weights by %plan
      : tensor<?x64xbf16>, tensor<?x2xf32>, !moe.plan<2 of 4>
      -> tensor<?x64xf32>
  return %output : tensor<?x64xf32>
}
