// RUN: moe-opt %s --moe-verify-layer --split-input-file --verify-diagnostics

// Row counts are followed through the ops that keep them.

!x = tensor<?x8xf32>
!half = tensor<?x4xf32>
func.func @kept(%x: !x, %w: tensor<8x8xf32>, %ids: tensor<?xi32>) -> !x {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %ids, %c0 : tensor<?xi32>
  %column = tensor.expand_shape %ids [[0, 1]] output_shape [%n, 1] : tensor<?xi32> into tensor<?x1xi32>
  %left = tensor.extract_slice %x[0, 0][%n, 4][1, 1] : !x to !half
  %few = arith.cmpi ult, %n, %c1 : index
  %wide = scf.if %few -> !x {
    %joined = tensor.concat dim(1) %left, %left : (!half, !half) -> !x
    scf.yield %joined : !x
  } else {
    %padded = tensor.pad %left low[0, 0] high[0, 4] {
    ^bb0(%i: index, %j: index):
      tensor.yield %zero : f32
    } : !half to !x
    scf.yield %padded : !x
  }
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%state = %wide) -> !x {
    %rows, %plan = moe.dispatch %state, %column : !x, tensor<?x1xi32> -> !x, !moe.plan<1 of 4>
    %next = moe.combine %rows by %plan : !x, !moe.plan<1 of 4> -> !x
    scf.yield %next : !x
  }
  return %y : !x
}

// -----

// The result would overrun the caller's buffer.

!x = tensor<?x8xf32>
!ids = tensor<?x2xi32>
func.func @doubled(%logits: !x) -> !ids {
  %twice = tensor.concat dim(0) %logits, %logits : (!x, !x) -> !x
  // expected-note @below {{it is computed here}}
  %ids, %weights = moe.route softmax %twice top 2 : !x -> !ids, tensor<?x2xf32>
  // expected-error @below {{result 0 has an unknown number of rows}}
  return %ids : !ids
}

// -----

!x = tensor<?x8xf32>
func.func @growing(%x: !x, %w: tensor<8x8xf32>) -> !x {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  // expected-note @below {{it is computed here}}
  %y:2 = scf.for %i = %c0 to %c2 step %c1 iter_args(%a = %x, %b = %x) -> (!x, !x) {
    %longer = tensor.concat dim(0) %b, %b : (!x, !x) -> !x
    scf.yield %b, %longer : !x, !x
  }
  // expected-error @below {{result 0 has an unknown number of rows}}
  return %y#0 : !x
}

// -----

!x = tensor<?x8xf32>
// expected-note @below {{the one's length comes from here}}
func.func @more_tokens_than_ids(%x: !x, %ids: tensor<?x2xi32>) -> !x {
  // expected-note @below {{the other's comes from here}}
  %twice = tensor.concat dim(0) %x, %x : (!x, !x) -> !x
  // expected-error @below {{operand 1 holds tokens, and may differ in length from one that has an unknown number of rows}}
  %rows, %plan = moe.dispatch %twice, %ids : !x, tensor<?x2xi32> -> !x, !moe.plan<2 of 4>
  %y = moe.combine %rows by %plan : !x, !moe.plan<2 of 4> -> !x
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
// expected-note @below {{the one's length comes from here}}
func.func @tokens_in_disguise(%x: !x, %ids: tensor<?x2xi32>) -> !x {
  // expected-note @below {{the other's comes from here}}
  %rows, %plan = moe.dispatch %x, %ids : !x, tensor<?x2xi32> -> !x, !moe.plan<2 of 4>
  %copy = linalg.copy ins(%x : !x) outs(%x : !x) -> !x
  // expected-error @below {{operand 0 holds tokens, and may differ in length from one that holds expert rows}}
  %y = moe.combine %copy by %plan : !x, !moe.plan<2 of 4> -> !x
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
func.func @slots(%x: !x, %ids: tensor<?x257xi32>) -> !x {
  // expected-error @below {{'moe.dispatch' has a top-k of 257, but the limit is 256}}
  %rows, %plan = moe.dispatch %x, %ids : !x, tensor<?x257xi32> -> !x, !moe.plan<257 of 4>
  return %x : !x
}

// -----

func.func private @elsewhere()
func.func @external(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  // expected-error @below {{needs @elsewhere, which has no body}}
  call @elsewhere() : () -> ()
  return %x : tensor<?x8xf32>
}

// -----

!x = tensor<?x8xf32>
func.func @recursive(%x: !x) -> !x {
  // expected-error @below {{passes tensors or plans, so it must be inlined first}}
  %y = call @recursive(%x) : (!x) -> !x
  return %y : !x
}

// -----

func.func @no_way_out(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  // expected-error @below {{in a layer must be one block that returns or yields}}
  %y = scf.execute_region -> tensor<?x8xf32> {
    llvm.unreachable
  }
  return %y : tensor<?x8xf32>
}

// -----

// expected-error @below {{in a layer must be one block that returns or yields}}
func.func private @endless() -> f32 {
  llvm.unreachable
}
func.func @caller(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %never = call @endless() : () -> f32
  return %x : tensor<?x8xf32>
}

// -----

func.func @splat(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  // expected-error @below {{a constant has at most 67108864 elements}}
  %ones = arith.constant dense<1.0> : tensor<1048576x1048576xf32>
  return %x : tensor<?x8xf32>
}

// -----

// A plan that comes out of a branch takes the rows that come with it, only.

!x = tensor<?x8xf32>
!ids = tensor<?x2xi32>
!plan = !moe.plan<2 of 4>
// expected-note @below {{the one's length comes from here}}
func.func @branch(%x: !x, %a: !ids, %b: !ids) -> (!x, !x) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %tokens = tensor.dim %x, %c0 : !x
  %few = arith.cmpi ult, %tokens, %c4 : index
  // expected-note @below {{the other's comes from here}}
  %rows, %plan = scf.if %few -> (!x, !plan) {
    %r, %p = moe.dispatch %x, %a : !x, !ids -> !x, !plan
    scf.yield %r, %p : !x, !plan
  } else {
    %r, %p = moe.dispatch %x, %b : !x, !ids -> !x, !plan
    scf.yield %r, %p : !x, !plan
  }
  %right = moe.combine %rows by %plan : !x, !plan -> !x
  // expected-error @below {{operand 0 holds tokens, and may differ in length from one that holds expert rows}}
  %wrong = moe.combine %x by %plan : !x, !plan -> !x
  return %right, %wrong : !x, !x
}
