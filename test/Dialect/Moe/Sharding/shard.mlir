// RUN: moe-opt %s --split-input-file --verify-diagnostics --moe-shard='tp=2 ep=2' \
// RUN:   --moe-fold-shared-reduction | FileCheck %s

// Separate gate and up weights are cut alike, and so is a bias between the
// products. A bias after them is added once, to the complete sum.
// CHECK-LABEL: @biases
// CHECK-SAME: tensor<?x8xf32>, %{{.*}}: tensor<2x8xf32> {{[^%]*}}%{{.*}}: tensor<2x8xf32>
// CHECK-SAME: tensor<2xf32> {moe.shard = [#moe.split<dim 0 of 6 over all>]}
// CHECK-SAME: tensor<8x2xf32> {{[^%]*}}%[[BIAS:.*]]: tensor<8xf32>)
// CHECK:      %[[SUM:.*]] = moe.all_reduce all
// CHECK-NEXT: moe.elementwise %[[SUM]], %[[BIAS]]
func.func @biases(%x: tensor<?x8xf32>, %w1: tensor<6x8xf32>, %w3: tensor<6x8xf32>,
    %inner: tensor<6xf32>, %w2: tensor<8x6xf32>, %outer: tensor<8xf32>) -> tensor<?x8xf32> {
  %gate = moe.matmul %x, %w1 : tensor<?x8xf32>, tensor<6x8xf32> -> tensor<?x6xf32>
  %up = moe.matmul %x, %w3 : tensor<?x8xf32>, tensor<6x8xf32> -> tensor<?x6xf32>
  %hidden = moe.elementwise %gate, %up, %inner
      : tensor<?x6xf32>, tensor<?x6xf32>, tensor<6xf32> -> tensor<?x6xf32> {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %r = math.fma %a, %b, %c : f32
    moe.yield %r
  }
  %down = moe.matmul %hidden, %w2 : tensor<?x6xf32>, tensor<8x6xf32> -> tensor<?x8xf32>
  %y = moe.elementwise %down, %outer : tensor<?x8xf32>, tensor<8xf32> -> tensor<?x8xf32> {
  ^bb0(%a: f32, %b: f32):
    %r = arith.addf %a, %b : f32
    moe.yield %r
  }
  return %y : tensor<?x8xf32>
}

// -----

// A hidden layer that is needed whole stays whole.
// CHECK-LABEL: @returned_hidden
// CHECK-NOT: moe.shard
// CHECK-NOT: moe.all_reduce
func.func @returned_hidden(%x: tensor<?x8xf32>, %w1: tensor<6x8xf32>, %w2: tensor<8x6xf32>)
    -> (tensor<?x8xf32>, tensor<?x6xf32>) {
  %hidden = moe.matmul %x, %w1 : tensor<?x8xf32>, tensor<6x8xf32> -> tensor<?x6xf32>
  %y = moe.matmul %hidden, %w2 : tensor<?x6xf32>, tensor<8x6xf32> -> tensor<?x8xf32>
  return %y, %hidden : tensor<?x8xf32>, tensor<?x6xf32>
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<4x8x8xf32>
!plan = !moe.plan<2 of 4>

// A bias ahead of the combine is left to one rank.
// CHECK-LABEL: @expert_bias
// CHECK-SAME: tensor<8xf32> {moe.shard = [#moe.split<dim 0 of 8 over tp once>]}
func.func @expert_bias(%x: !rows, %ids: tensor<?x2xi32>, %scores: tensor<?x2xf32>,
    %w1: !weights, %w2: !weights, %bias: tensor<8xf32>) -> !rows {
  %rows, %plan = moe.dispatch %x, %ids : !rows, tensor<?x2xi32> -> !rows, !plan
  %hidden = moe.expert_matmul %rows, %w1 by %plan : !rows, !weights, !plan -> !rows
  %down = moe.expert_matmul %hidden, %w2 by %plan : !rows, !weights, !plan -> !rows
  %biased = moe.elementwise %down, %bias : !rows, tensor<8xf32> -> !rows {
  ^bb0(%a: f32, %b: f32):
    %r = arith.addf %a, %b : f32
    moe.yield %r
  }
  %y = moe.combine %biased, %scores by %plan : !rows, tensor<?x2xf32>, !plan -> !rows
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<4x8x8xf32>
!plan = !moe.plan<2 of 4>

func.func @constant_term(%x: !rows, %ids: tensor<?x2xi32>, %scores: tensor<?x2xf32>,
    %w1: !weights, %w2: !weights) -> !rows {
  %rows, %plan = moe.dispatch %x, %ids : !rows, tensor<?x2xi32> -> !rows, !plan
  %hidden = moe.expert_matmul %rows, %w1 by %plan : !rows, !weights, !plan -> !rows
  %down = moe.expert_matmul %hidden, %w2 by %plan : !rows, !weights, !plan -> !rows
  // expected-error @+1 {{adds a complete value to one that is partial over 'tp', so that it would count once for each rank}}
  %biased = moe.elementwise %down : !rows -> !rows {
  ^bb0(%a: f32):
    %b = arith.constant 1.0 : f32
    // expected-note @+1 {{in this operation}}
    %r = arith.addf %a, %b : f32
    moe.yield %r
  }
  %y = moe.combine %biased, %scores by %plan : !rows, tensor<?x2xf32>, !plan -> !rows
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<4x8x8xf32>
!plan = !moe.plan<2 of 4>

// A weight whose two uses need different shards becomes two.
// CHECK-LABEL: @tied
// CHECK-SAME: tensor<2x4x8xf32> {moe.shard =
// CHECK-SAME: tensor<2x8x4xf32> {moe.checkpoint = ["arg3"], moe.name = "arg3_2", moe.shard =
func.func @tied(%x: !rows, %ids: tensor<?x2xi32>, %scores: tensor<?x2xf32>, %w: !weights)
    -> !rows {
  %rows, %plan = moe.dispatch %x, %ids : !rows, tensor<?x2xi32> -> !rows, !plan
  %hidden = moe.expert_matmul %rows, %w by %plan : !rows, !weights, !plan -> !rows
  %down = moe.expert_matmul %hidden, %w by %plan : !rows, !weights, !plan -> !rows
  %y = moe.combine %down, %scores by %plan : !rows, tensor<?x2xf32>, !plan -> !rows
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>

func.func @loop(%x: !rows, %w: tensor<8x8xf32>, %n: index) -> !rows {
  %y = scf.for %i = %n to %n step %n iter_args(%carried = %x) -> !rows {
    // expected-error @+1 {{is inside 'scf.for', but a layer is sharded before it is cut into parts}}
    %next = moe.matmul %carried, %w : !rows, tensor<8x8xf32> -> !rows
    scf.yield %next : !rows
  }
  return %y : !rows
}
