// RUN: moe-opt %s --split-input-file --verify-diagnostics --moe-expose-buffers | FileCheck %s

// CHECK-LABEL: func @layer(
// CHECK-SAME: %arg0: memref<4xf32> {moe.name = "arg0"},
// CHECK-SAME: %arg1: memref<?x4xf32> {moe.name = "hidden_states"},
// CHECK-SAME: %arg2: memref<?x2xi64> {moe.name = "ids"},
// CHECK-SAME: %arg3: memref<?x4xf32> {moe.name = "output"},
// CHECK-SAME: %arg4: memref<4xf32> {moe.name = "result1"},
// CHECK-SAME: %arg5: memref<?xi8>) attributes {moe.forward} {
// CHECK: %[[TOKENS:.*]] = memref.dim %arg1
// CHECK: %[[W:.*]] = bufferization.to_tensor %arg0 restrict :
// CHECK: %[[X:.*]] = bufferization.to_tensor %arg1 restrict :
// CHECK-NOT: dim
// CHECK: tensor.empty(%[[TOKENS]])
// CHECK: %[[COPY:.*]] = linalg.copy ins(%[[X]]
// CHECK: materialize_in_destination %[[COPY]] in restrict writable %arg3
// CHECK: materialize_in_destination %[[W]] in restrict writable %arg4
// CHECK-NEXT: return{{$}}
func.func @layer(%w: tensor<4xf32>, %x: tensor<?x4xf32>, %ids: tensor<?x2xi64> {moe.name = "ids"})
    -> (tensor<?x4xf32>, tensor<4xf32>) {
  %c0 = arith.constant 0 : index
  %tokens = tensor.dim %ids, %c0 : tensor<?x2xi64>
  %empty = tensor.empty(%tokens) : tensor<?x4xf32>
  %copy = linalg.copy ins(%x : tensor<?x4xf32>) outs(%empty : tensor<?x4xf32>) -> tensor<?x4xf32>
  return %copy, %w : tensor<?x4xf32>, tensor<4xf32>
}

// -----

// expected-error @below {{a layer has 1 public function, but this module has 0}}
module {}

// -----

// expected-error @below {{a layer has 1 public function, but this module has 2}}
module {
  // expected-note @below {{@a}}
  func.func @a() { return }
  // expected-note @below {{@b}}
  func.func @b() { return }
}

// -----

// expected-error @below {{argument 0 has type 'tensor<?x4xf64>', but elements must be bf16, f16, f32, i8, i32 or i64}}
func.func @element(%x: tensor<?x4xf64>) { return }

// -----

// expected-error @below {{argument 0 has type 'tensor<4x?xf32>', but only the first dimension may be dynamic}}
func.func @dynamic(%x: tensor<4x?xf32>) { return }

// -----

// expected-error @below {{but static sizes must be positive}}
func.func @empty(%x: tensor<?x0xf32>) { return }

// -----

// expected-error @below {{which is more than 281474976710656 bytes}}
func.func @huge(%w: tensor<4294967296x4294967296xf32>) { return }

// -----

// expected-error @below {{argument 1 is named 'hidden_states', but that name is taken}}
func.func @twice(%x: tensor<?x4xf32>, %w: tensor<4xf32> {moe.name = "hidden_states"}) { return }

// -----

// expected-error @below {{the names of argument 0 must be UTF-8 without zero bytes}}
func.func @bytes(%x: tensor<?x4xf32> {moe.name = "\FF"}) { return }

// -----

// expected-error @below {{argument 0 is an input, but moe.checkpoint is for weights}}
func.func @checkpoint(%x: tensor<?x4xf32> {moe.checkpoint = ["x"]}) { return }

// -----

// expected-error @below {{a layer needs an input}}
func.func @no_input(%w: tensor<4xf32>) -> tensor<4xf32> { return %w : tensor<4xf32> }

// -----

// expected-error @below {{a layer needs a result}}
func.func @no_result(%x: tensor<?x4xf32>) { return }

// -----

// expected-error @below {{result 0 has type '!moe.plan<2 of 8>', but a layer takes and returns dense, ranked tensors}}
func.func @plan(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>) -> !moe.plan<2 of 8> {
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 8>
  return %plan : !moe.plan<2 of 8>
}

// -----

func.func @rows(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>) -> tensor<?x4xf32> {
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 8>
  // expected-note @below {{it is computed here}}
  %negated = moe.elementwise %rows : tensor<?x4xf32> -> tensor<?x4xf32> {
  ^bb0(%in: f32):
    %out = arith.negf %in : f32
    moe.yield %out
  }
  // expected-error @below {{result 0 holds expert rows, but a layer returns one row for each token}}
  return %negated : tensor<?x4xf32>
}

// -----

// expected-error @below {{"moe.forward" must be a unit attribute, but is 1}}
func.func @mark() attributes {moe.forward = 1} { return }
