module attributes {moe.version = 1 : i64} {
  func.func @local_ids(%x: tensor<?x64xbf16>, %ids: tensor<?x2xi32>, %map: tensor<16xi32>, %count: tensor<1xi32>) -> tensor<?x2xi32> {
    %is_padding = moe.padding %x from %count : tensor<?x64xbf16>, tensor<1xi32> -> tensor<?xi8>
    %local = moe.map_ids %ids expert_map(%map : tensor<16xi32>) padding(%is_padding : tensor<?xi8>) : tensor<?x2xi32>
    return %local : tensor<?x2xi32>
  }
}
