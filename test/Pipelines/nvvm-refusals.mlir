// RUN: moe-opt %s --moe-lower-to-nvvm --split-input-file --verify-diagnostics

!x = tensor<?x8xf32>
func.func @softmax_over_tokens(%x: !x) -> !x {
  // expected-error @below {{mixes the rows of several tokens}}
  %y = linalg.softmax dimension(0) ins(%x : !x) outs(%x : !x) -> !x
  return %y : !x
}

// -----

func.func @previous_token(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %count = tensor.dim %x, %c0 : tensor<?x8xf32>
  // expected-error @below {{a row of a result may depend only on the same row of the operands}}
  %y = tensor.generate %count {
  ^bb0(%token: index, %column: index):
    %other = arith.divui %token, %c2 : index
    %element = tensor.extract %x[%other, %column] : tensor<?x8xf32>
    tensor.yield %element : f32
  } : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// -----

func.func @element(%x: tensor<?x8xf16>, %w: tensor<2xf16>, %value: tensor<2xf16>) -> tensor<2xf16> {
  %c0 = arith.constant 0 : index
  // expected-error @below {{on the GPU, only ops on whole tensors can touch their elements}}
  %element = tensor.extract %value[%c0] : tensor<2xf16>
  %y = tensor.insert %element into %w[%c0] : tensor<2xf16>
  return %y : tensor<2xf16>
}

// -----

!x = tensor<?x8xf16>
!plan = !moe.plan<2 of 4>
func.func @chosen_plan(%x: !x, %a: tensor<?x2xi32>, %b: tensor<?x2xi32>) -> tensor<4xi32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : !x
  %none = arith.cmpi eq, %n, %c0 : index
  %first:2 = moe.dispatch %x, %a : !x, tensor<?x2xi32> -> !x, !plan
  %second:2 = moe.dispatch %x, %b : !x, tensor<?x2xi32> -> !x, !plan
  // expected-error @below {{takes a plan, which on the GPU can only go straight from moe.dispatch to moe ops}}
  %plan = arith.select %none, %first#1, %second#1 : !plan
  %counts = moe.expert_counts %plan : !plan -> tensor<4xi32>
  return %counts : tensor<4xi32>
}
