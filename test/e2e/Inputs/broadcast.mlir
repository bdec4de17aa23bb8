// Values for each column and for each row, among expert rows and among tokens.

func.func @layer(
    %x: tensor<?x136xbf16> {moe.name = "hidden_states"},
    %token_scale: tensor<?x1xf32> {moe.name = "token_scale"},
    %router: tensor<4x136xbf16> {moe.name = "gate"},
    %w: tensor<4x136x136xbf16> {moe.name = "down"},
    %w_scale: tensor<4x1x136xbf16> {moe.name = "row_scale"},
    %bias: tensor<136xbf16> {moe.name = "bias"},
    %column_scale: tensor<136xf32> {moe.name = "column_scale"}) -> tensor<?x136xbf16> {
  %logits = moe.matmul %x, %router
      : tensor<?x136xbf16>, tensor<4x136xbf16> -> tensor<?x4xf32>
  %ids, %weights = moe.route softmax %logits top 2
      : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  %rows, %plan = moe.dispatch %x, %ids
      : tensor<?x136xbf16>, tensor<?x2xi32> -> tensor<?x136xbf16>, !moe.plan<2 of 4>
  %product = moe.expert_matmul %rows, %w by %plan
      : tensor<?x136xbf16>, tensor<4x136x136xbf16>, !moe.plan<2 of 4> -> tensor<?x136xf32>
  %row_scale = moe.expert_matmul %rows, %w_scale by %plan
      : tensor<?x136xbf16>, tensor<4x1x136xbf16>, !moe.plan<2 of 4> -> tensor<?x1xf32>
  %biased = moe.elementwise %product, %row_scale, %bias
      : tensor<?x136xf32>, tensor<?x1xf32>, tensor<136xbf16> -> tensor<?x136xbf16> {
  ^bb0(%value: f32, %for_row: f32, %for_column: f32):
    %result = math.fma %value, %for_row, %for_column : f32
    moe.yield %result
  }
  %routed = moe.combine %biased, %weights by %plan
      : tensor<?x136xbf16>, tensor<?x2xf32>, !moe.plan<2 of 4> -> tensor<?x136xf32>
  %output = moe.elementwise %column_scale, %token_scale, %routed
      : tensor<136xf32>, tensor<?x1xf32>, tensor<?x136xf32> -> tensor<?x136xbf16> {
  ^bb0(%for_column: f32, %for_row: f32, %value: f32):
    %result = math.fma %value, %for_column, %for_row : f32
    moe.yield %result
  }
  return %output : tensor<?x136xbf16>
}
