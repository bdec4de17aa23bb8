// RUN: moe-opt %s --split-input-file --verify-diagnostics --moe-chunk-activations='chunk-size=128 whole' --cse | FileCheck %s

// Inputs are sliced, and the weight and the per-column scale are not.
// CHECK: #[[$ROWS:.*]] = affine_map<(d0)[s0] -> (-d0 + s0, 128)>
// CHECK-LABEL: func @slices
// CHECK-SAME: (%[[X:.*]]: tensor<?x8xf32>, %[[S:.*]]: tensor<?x1xf32>, %[[W:.*]]: tensor<4x8xf32>, %[[C:.*]]: tensor<4xf32>)
// CHECK: %[[T:.*]] = tensor.dim %[[X]]
// CHECK: %[[EMPTY:.*]] = tensor.empty(%[[T]])
// CHECK: %[[ALL:.*]] = scf.for %[[I:.*]] = %c0 to %[[T]] step %c128 iter_args(%[[OUT:.*]] = %[[EMPTY]])
// CHECK:   %[[LEFT:.*]] = affine.min #[[$ROWS]](%[[I]])[%[[T]]]
// CHECK:   %[[N:.*]] = arith.maxsi %[[LEFT]], %c0
// CHECK:   %[[XS:.*]] = tensor.extract_slice %[[X]][%[[I]], 0] [%[[N]], 8]
// CHECK:   %[[SS:.*]] = tensor.extract_slice %[[S]][%[[I]], 0] [%[[N]], 1]
// CHECK:   %[[P:.*]] = moe.matmul %[[XS]], %[[W]]
// CHECK:   %[[Y:.*]] = moe.elementwise %[[P]], %[[SS]], %[[C]]
// CHECK:   %[[NEXT:.*]] = tensor.insert_slice %[[Y]] into %[[OUT]][%[[I]], 0] [%[[N]], 4]
// CHECK:   scf.yield %[[NEXT]]
// CHECK: return %[[ALL]]
func.func @slices(%x: tensor<?x8xf32>, %s: tensor<?x1xf32>, %w: tensor<4x8xf32>, %c: tensor<4xf32>) -> tensor<?x4xf32> {
  %p = moe.matmul %x, %w : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  %y = moe.elementwise %p, %s, %c : tensor<?x4xf32>, tensor<?x1xf32>, tensor<4xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32, %b: f32, %d: f32):
    %r = math.fma %a, %b, %d : f32
    moe.yield %r
  }
  return %y : tensor<?x4xf32>
}

// -----

// What is made of the counts is made of their sum.
// CHECK-LABEL: func @counts
// CHECK: %[[ZEROS:.*]] = linalg.fill ins(%c0_i32
// CHECK: %[[ALL:.*]] = scf.for {{.*}} iter_args(%[[SUM:.*]] = %[[ZEROS]])
// CHECK:   %[[OWN:.*]] = moe.expert_counts
// CHECK:   %[[NEXT:.*]] = linalg.add ins(%[[SUM]], %[[OWN]]
// CHECK:   scf.yield %[[NEXT]]
// CHECK: arith.muli %[[ALL]], %[[ALL]]
func.func @counts(%x: tensor<?x8xf32>, %ids: tensor<?x2xi32>) -> tensor<4xi32> {
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x8xf32>, tensor<?x2xi32> -> tensor<?x8xf32>, !moe.plan<2 of 4>
  %counts = moe.expert_counts %plan : !moe.plan<2 of 4> -> tensor<4xi32>
  %squares = arith.muli %counts, %counts : tensor<4xi32>
  return %squares : tensor<4xi32>
}

// -----

// CHECK-LABEL: func @no_work
// CHECK-NEXT: return
func.func @no_work(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  return %x : tensor<?x8xf32>
}

// -----

func.func @sums_tokens(%x: tensor<?x8xf32>, %zeros: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{cannot split the tokens into parts: 'linalg.reduce' may mix the rows of several tokens}}
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<?x8xf32>) outs(%zeros : tensor<8xf32>) dimensions = [0]
  return %sum : tensor<8xf32>
}

// -----

func.func @scales_by_counts(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>) -> tensor<?x4xf32> {
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 4>
  // expected-error @below {{'moe.expert_counts' counts all tokens, and they depend on it}}
  %counts = moe.expert_counts %plan : !moe.plan<2 of 4> -> tensor<4xi32>
  %scale = arith.sitofp %counts : tensor<4xi32> to tensor<4xf32>
  %y = moe.elementwise %x, %scale : tensor<?x4xf32>, tensor<4xf32> -> tensor<?x4xf32> {
  ^bb0(%a: f32, %b: f32):
    %r = arith.mulf %a, %b : f32
    moe.yield %r
  }
  return %y : tensor<?x4xf32>
}

// -----

func.func @numbers_tokens(%x: tensor<?x8xi64>) -> tensor<?x8xi64> {
  // expected-error @below {{'linalg.map' may mix the rows of several tokens}}
  %y = linalg.map outs(%x : tensor<?x8xi64>) (%out: i64) {
    %row = linalg.index 0 : index
    %number = arith.index_cast %row : index to i64
    linalg.yield %number : i64
  }
  return %y : tensor<?x8xi64>
}
