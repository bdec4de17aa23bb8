module attributes {moe.version = 2 : i64} {
  func.func @layer(%x: tensor<?x16xbf16>, %ids: tensor<?x2xi32>,
      %weights: tensor<?x2xf32>, %saved: tensor<?x2x8xbf16>)
      -> (tensor<4x8x16xbf16>, tensor<?x2xf32>, tensor<?x2x16xbf16> {moe.saved})
      attributes {moe.backward} {
    %rows, %plan = moe.dispatch %x, %ids
        : tensor<?x16xbf16>, tensor<?x2xi32> -> tensor<?x16xbf16>, !moe.plan<2 of 4>
    %restored = moe.restore_rows %saved by %plan
        : tensor<?x2x8xbf16>, !moe.plan<2 of 4> -> tensor<?x8xbf16>
    %sums = moe.outer_product %restored, %rows by %plan : !moe.plan<2 of 4>
        : tensor<?x8xbf16>, tensor<?x16xbf16> -> tensor<4x8x16xbf16>
    %column = moe.slots_to_rows %weights by %plan
        : tensor<?x2xf32>, !moe.plan<2 of 4> -> tensor<?x1xf32>
    %slots = moe.rows_to_slots %column by %plan
        : tensor<?x1xf32>, !moe.plan<2 of 4> -> tensor<?x2xf32>
    %kept = moe.save_rows %rows by %plan
        : tensor<?x16xbf16>, !moe.plan<2 of 4> -> tensor<?x2x16xbf16>
    return %sums, %slots, %kept : tensor<4x8x16xbf16>, tensor<?x2xf32>, tensor<?x2x16xbf16>
  }
}
