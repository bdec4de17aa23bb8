// A part has fewer tokens than the whole, so nothing but a size may depend on their count.
// RUN: moe-opt %s --moe-chunk-activations='chunk-size=4 whole' --split-input-file --verify-diagnostics
// RUN: moe-opt %s --moe-micro-batch='count=2 whole' --split-input-file --verify-diagnostics

!x = tensor<?x8xf32>
func.func @static_batch(%x: !x) -> !x {
  // expected-error @below {{'tensor.cast' may mix the rows of several tokens}}
  %static = tensor.cast %x : !x to tensor<8x8xf32>
  %turned = linalg.transpose ins(%static : tensor<8x8xf32>) outs(%static : tensor<8x8xf32>) permutation = [1, 0]
  %y = tensor.cast %turned : tensor<8x8xf32> to !x
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 1, dispatch = replicated>
func.func @count_as_a_value(%x: !x) -> !x attributes {moe.mesh = #mesh} {
  %c0 = arith.constant 0 : index
  // expected-error @below {{'tensor.dim' may mix the rows of several tokens}}
  %n = tensor.dim %x, %c0 : !x
  %integer = arith.index_cast %n : index to i32
  %float = arith.sitofp %integer : i32 to f32
  %y = linalg.fill ins(%float : f32) outs(%x : !x) -> !x
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 1, dispatch = replicated>
func.func @first_row(%x: !x, %w: tensor<1x8xf32>) -> !x attributes {moe.mesh = #mesh} {
  // expected-error @below {{'tensor.insert_slice' may mix the rows of several tokens}}
  %y = tensor.insert_slice %w into %x[0, 0][1, 8][1, 1] : tensor<1x8xf32> into !x
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 1, dispatch = replicated>
func.func @counts_over_ranks(%x: !x, %ids: tensor<?x2xi32>) -> !x attributes {moe.mesh = #mesh} {
  %rows, %plan = moe.dispatch %x, %ids : !x, tensor<?x2xi32> -> !x, !moe.plan<2 of 8>
  // expected-error @below {{'moe.expert_counts' counts all tokens, and they depend on it}}
  %counts = moe.expert_counts %plan : !moe.plan<2 of 8> -> tensor<8xi32>
  %load = arith.sitofp %counts : tensor<8xi32> to tensor<8xf32>
  %y = moe.elementwise %x, %load : !x, tensor<8xf32> -> !x {
  ^bb0(%a: f32, %b: f32):
    moe.yield %b
  }
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
func.func @counts_in_a_branch(%x: !x, %ids: tensor<?x2xi32>) -> !x {
  %true = arith.constant true
  %rows, %plan = moe.dispatch %x, %ids : !x, tensor<?x2xi32> -> !x, !moe.plan<2 of 8>
  %y = scf.if %true -> !x {
    // expected-error @below {{'moe.expert_counts' counts all tokens, and they depend on it}}
    %counts = moe.expert_counts %plan : !moe.plan<2 of 8> -> tensor<8xi32>
    %load = arith.sitofp %counts : tensor<8xi32> to tensor<8xf32>
    %mapped = moe.elementwise %x, %load : !x, tensor<8xf32> -> !x {
    ^bb0(%a: f32, %b: f32):
      moe.yield %b
    }
    scf.yield %mapped : !x
  } else {
    scf.yield %x : !x
  }
  return %y : !x
}
