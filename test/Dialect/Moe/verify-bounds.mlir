// RUN: moe-opt %s --moe-verify-layer --split-input-file --verify-diagnostics

!x = tensor<?x8xf32>
func.func @cast(%x: !x) -> !x {
  // expected-error @below {{must suit every token count, but with 1 it needs a size of 600 in dimension 0}}
  %fixed = tensor.cast %x : !x to tensor<600x8xf32>
  %y = linalg.add ins(%fixed, %x : tensor<600x8xf32>, !x) outs(%x : !x) -> !x
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
func.func @static_operand(%x: !x, %w: tensor<600x8xf32>) -> !x {
  // expected-error @below {{must suit every token count, but with 1 it needs a size of 600}}
  %y = linalg.add ins(%w, %x : tensor<600x8xf32>, !x) outs(%x : !x) -> !x
  return %y : !x
}

// -----

func.func @first_token(%x: tensor<?x8xf32>) -> tensor<1x8xf32> {
  // expected-error @below {{but with 0 it takes index 0 in dimension 0}}
  %y = tensor.extract_slice %x[0, 0][1, 8][1, 1] : tensor<?x8xf32> to tensor<1x8xf32>
  return %y : tensor<1x8xf32>
}

// -----

!x = tensor<?x8xf32>
func.func @positions(%x: !x, %table: tensor<512x8xf32>) -> !x {
  %c0 = arith.constant 0 : index
  %tokens = tensor.dim %x, %c0 : !x
  // expected-error @below {{but with 1021 it takes index 1020 in dimension 0 of 'tensor<512x8xf32>'}}
  %y = tensor.extract_slice %table[0, 0][%tokens, 8][1, 1] : tensor<512x8xf32> to !x
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
#same = affine_map<(t, j) -> (t, j)>
func.func @next_token(%x: !x) -> !x {
  // expected-error @below {{but with 1 it takes index 1 in dimension 0}}
  %y = linalg.generic {indexing_maps = [affine_map<(t, j) -> (t + 1, j)>, #same],
                       iterator_types = ["parallel", "parallel"]} ins(%x : !x) outs(%x : !x) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %a : f32
  } -> !x
  return %y : !x
}
