// RUN: moe-opt %s --moe-lower-to-nvvm --split-input-file --verify-diagnostics

func.func @constant(%x: tensor<?x8xf16>) -> tensor<?x8xf16> {
  // expected-error @below {{the GPU has no constant tensors; make this one an argument}}
  %w = arith.constant dense<1.0> : tensor<8x8xf16>
  %y = moe.matmul %x, %w : tensor<?x8xf16>, tensor<8x8xf16> -> tensor<?x8xf16>
  return %y : tensor<?x8xf16>
}

// -----

func.func @gaps(%x: tensor<?x8xf16>, %wide: tensor<16xf16>) -> tensor<?x8xf16> {
  // expected-error @below {{on the GPU only whole rows can be sliced or joined}}
  %v = tensor.extract_slice %wide[0][8][2] : tensor<16xf16> to tensor<8xf16>
  %y = moe.elementwise %x, %v : tensor<?x8xf16>, tensor<8xf16> -> tensor<?x8xf16> {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    moe.yield %sum
  }
  return %y : tensor<?x8xf16>
}

// -----

func.func @misaligned(%x: tensor<?x8xf16>, %wide: tensor<16xf16>) -> tensor<?x8xf16> {
  %v = tensor.extract_slice %wide[1][8][1] : tensor<16xf16> to tensor<8xf16>
  // expected-error @below {{but a kernel needs whole rows that start at a multiple of 16 bytes}}
  %y = moe.elementwise %x, %v : tensor<?x8xf16>, tensor<8xf16> -> tensor<?x8xf16> {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    moe.yield %sum
  }
  return %y : tensor<?x8xf16>
}

// -----

!x = tensor<?x8xf16>
func.func @linalg(%x: !x) -> !x {
  // expected-error @below {{'linalg.add' op has no kernel on the GPU}}
  %y = linalg.add ins(%x, %x : !x, !x) outs(%x : !x) -> !x
  return %y : !x
}

// -----

func.func @element(%x: tensor<?x8xf16>, %w: tensor<2xf16>, %value: tensor<2xf16>) -> tensor<2xf16> {
  %c0 = arith.constant 0 : index
  // expected-error @below {{on the GPU, only moe ops can touch a tensor's elements}}
  %element = tensor.extract %value[%c0] : tensor<2xf16>
  %y = tensor.insert %element into %w[%c0] : tensor<2xf16>
  return %y : tensor<2xf16>
}

// -----

func.func @arithmetic(%x: tensor<?x8xf16>) -> tensor<?x8xf16> {
  // expected-error @below {{'math.exp' op is on tensors; put it into the body of a moe.elementwise}}
  %y = math.exp %x : tensor<?x8xf16>
  return %y : tensor<?x8xf16>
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

// -----

func.func @concat(%x: tensor<?x8xf16>) -> tensor<?x16xf16> {
  // expected-error @below {{'tensor.concat' op moves parts of rows}}
  %y = tensor.concat dim(1) %x, %x : (tensor<?x8xf16>, tensor<?x8xf16>) -> tensor<?x16xf16>
  return %y : tensor<?x16xf16>
}

// -----

!x = tensor<?x8xf32>
func.func @softmax(%x: !x) -> !x {
  // expected-error @below {{'linalg.softmax' op has no kernel on the GPU}}
  %y = linalg.softmax dimension(1) ins(%x : !x) outs(%x : !x) -> !x
  return %y : !x
}
