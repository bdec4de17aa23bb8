// RUN: moe-opt %s --convert-moe-to-linalg | FileCheck %s --implicit-check-not=moe. --implicit-check-not=unrealized

// CHECK-LABEL: func @matmul
// CHECK: %[[ZEROS:.*]] = linalg.fill {{.*}} -> tensor<?x4xf32>
// CHECK: %[[SUMS:.*]] = linalg.matmul {{.*}} ins(%arg0, %arg1 : {{.*}}) outs(%[[ZEROS]]
// CHECK: linalg.generic {{.*}} ins(%[[SUMS]]
// CHECK: arith.truncf %{{.*}} : f32 to bf16
func.func @matmul(%x: tensor<?x8xbf16>, %w: tensor<4x8xbf16>) -> tensor<?x4xbf16> {
  %0 = moe.matmul %x, %w : tensor<?x8xbf16>, tensor<4x8xbf16> -> tensor<?x4xbf16>
  return %0 : tensor<?x4xbf16>
}

// The loop visits only the experts that hold rows.
// CHECK-LABEL: func @expert_matmul
// CHECK-SAME: %{{.*}}: tensor<?x2xindex>, %[[COUNTS:.*]]: tensor<4xindex>, %[[ENDS:.*]]: tensor<4xindex>, %[[BUSY:.*]]: tensor<3xindex>, %[[NUM_BUSY:.*]]: index)
// CHECK: scf.forall (%[[I:.*]]) in (%[[NUM_BUSY]])
// CHECK: %[[EXPERT:.*]] = tensor.extract %[[BUSY]][%[[I]]]
// CHECK: %[[COUNT:.*]] = tensor.extract %[[COUNTS]][%[[EXPERT]]]
// CHECK: %[[END:.*]] = tensor.extract %[[ENDS]][%[[EXPERT]]]
// CHECK: %[[FIRST:.*]] = arith.subi %[[END]], %[[COUNT]]
// CHECK: %[[WEIGHTS:.*]] = tensor.extract_slice %arg1[%[[EXPERT]], 0, 0] [1, 4, 8]
// CHECK: %[[ROWS:.*]] = tensor.extract_slice %{{.*}}[%[[FIRST]], 0] [%[[COUNT]], 8]
// CHECK: linalg.matmul {{.*}} ins(%[[ROWS]], %[[WEIGHTS]]
func.func @expert_matmul(%x: tensor<?x8xf16>, %w: tensor<3x4x8xf16>, %plan: !moe.plan<2 of 3>) -> tensor<?x4xf32> {
  %rows = tensor.cast %x : tensor<?x8xf16> to tensor<?x8xf16>
  %0 = moe.expert_matmul %rows, %w by %plan
      : tensor<?x8xf16>, tensor<3x4x8xf16>, !moe.plan<2 of 3> -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}

// CHECK-LABEL: func @gating
// CHECK: tensor.extract_slice %arg0[%{{.*}}, 0] [%{{.*}}, 4] [1, 1]
// CHECK: tensor.extract_slice %arg0[%{{.*}}, 4] [%{{.*}}, 4] [1, 1]
// CHECK: arith.subf
// CHECK: tensor.extract_slice %{{.*}}[%{{.*}}, 0] [%{{.*}}, 2] [1, 2]
// CHECK: tensor.extract_slice %{{.*}}[%{{.*}}, 1] [%{{.*}}, 2] [1, 2]
// CHECK: arith.divf
func.func @gating(%x: tensor<?x8xf32>) -> tensor<?x2xf32> {
  %0 = moe.activation stacked %x : tensor<?x8xf32> -> tensor<?x4xf32> {
  ^bb0(%gate: f32, %up: f32):
    %r = arith.subf %gate, %up : f32
    moe.yield %r
  }
  %1 = moe.activation interleaved %0 : tensor<?x4xf32> -> tensor<?x2xf32> {
  ^bb0(%gate: f32, %up: f32):
    %r = arith.divf %gate, %up : f32
    moe.yield %r
  }
  return %1 : tensor<?x2xf32>
}

// CHECK-LABEL: func @broadcast
// CHECK: %[[COLUMN:.*]] = tensor.collapse_shape %arg1
// CHECK: linalg.generic {{.*}} ins(%arg0, %[[COLUMN]], %arg2 : tensor<?x8xf32>, tensor<?xf32>, tensor<8xf16>)
// CHECK: arith.extf %{{.*}} : f16 to f32
func.func @broadcast(%x: tensor<?x8xf32>, %column: tensor<?x1xf32>, %row: tensor<8xf16>) -> tensor<?x8xf32> {
  %0 = moe.elementwise %x, %column, %row
      : tensor<?x8xf32>, tensor<?x1xf32>, tensor<8xf16> -> tensor<?x8xf32> {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %r = math.fma %a, %b, %c : f32
    moe.yield %r
  }
  return %0 : tensor<?x8xf32>
}

// CHECK-LABEL: func @among_other_ops
// CHECK: scf.for
// CHECK: %[[PART:.*]] = tensor.extract_slice %arg0
// CHECK: %[[PRODUCT:.*]] = linalg.matmul {{.*}} ins(%[[PART]], %arg1
// CHECK: tensor.insert_slice %[[PRODUCT]]
func.func @among_other_ops(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>, %end: index, %size: index) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %0 = scf.for %i = %c0 to %end step %size iter_args(%out = %x) -> tensor<?x8xf32> {
    %part = tensor.extract_slice %x[%i, 0] [%size, 8] [1, 1] : tensor<?x8xf32> to tensor<?x8xf32>
    %product = moe.matmul %part, %w : tensor<?x8xf32>, tensor<8x8xf32> -> tensor<?x8xf32>
    %next = tensor.insert_slice %product into %out[%i, 0] [%size, 8] [1, 1] : tensor<?x8xf32> into tensor<?x8xf32>
    scf.yield %next : tensor<?x8xf32>
  }
  return %0 : tensor<?x8xf32>
}
