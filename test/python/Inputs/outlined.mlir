// A host with two layers of one structure in a row. It only passes tensors on,
// so its code serves both targets.
!tokens = tensor<?x64xbf16>
!gate = tensor<4x64xbf16>
!experts = tensor<4x64x64xbf16>
!plan = !moe.plan<2 of 4>

func.func private @block(%x: !tokens, %gate: !gate, %experts: !experts) -> !tokens {
  %logits = moe.matmul %x, %gate : !tokens, !gate -> tensor<?x4xf32>
  %ids, %weights = moe.route softmax %logits top 2 renormalize(0.0)
      : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  %rows, %plan = moe.dispatch %x, %ids : !tokens, tensor<?x2xi32> -> !tokens, !plan
  %products = moe.expert_matmul %rows, %experts by %plan : !tokens, !experts, !plan -> !tokens
  %y = moe.combine %products, %weights by %plan : !tokens, tensor<?x2xf32>, !plan -> !tokens
  return %y : !tokens
}

func.func @model(%x: !tokens, %gate: !gate, %first: !experts, %second: !experts) -> !tokens
    attributes {llvm.emit_c_interface} {
  %y = call @block(%x, %gate, %first) : (!tokens, !gate, !experts) -> !tokens
  %z = call @block(%y, %gate, %second) : (!tokens, !gate, !experts) -> !tokens
  return %z : !tokens
}
