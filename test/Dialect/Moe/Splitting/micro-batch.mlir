// RUN: moe-opt %s --moe-micro-batch=count=3 --canonicalize | FileCheck %s
// RUN: moe-opt %s --moe-micro-batch=count=1 | FileCheck %s --check-prefix=ONE
// RUN: moe-opt %s --moe-chunk-activations=chunk-size=8 --moe-micro-batch=count=2 | FileCheck %s --check-prefix=BOTH
// RUN: moe-opt %s --moe-micro-batch=count=2 --moe-chunk-activations=chunk-size=8 | FileCheck %s --check-prefix=BOTH

// CHECK-LABEL: func @layer
// CHECK-SAME: attributes {moe.micro_batches}
// CHECK: %[[T:.*]] = tensor.dim %arg0
// CHECK: %[[T2:.*]] = arith.addi %[[T]], %c2
// CHECK: %[[N0:.*]] = arith.divui %[[T2]], %c3
// CHECK: %[[X0:.*]] = tensor.extract_slice %arg0[0, 0] [%[[N0]], 8]
// CHECK: %[[T1:.*]] = arith.addi %[[T]], %c1
// CHECK: %[[N1:.*]] = arith.divui %[[T1]], %c3
// CHECK: %[[X1:.*]] = tensor.extract_slice %arg0[%[[N0]], 0] [%[[N1]], 8]
// CHECK: %[[FIRST:.*]] = arith.addi %[[N1]], %[[N0]]
// CHECK: %[[N2:.*]] = arith.divui %[[T]], %c3
// CHECK: %[[X2:.*]] = tensor.extract_slice %arg0[%[[FIRST]], 0] [%[[N2]], 8]
// CHECK: %[[Y0:.*]] = moe.matmul %[[X0]], %arg1
// CHECK: %[[A:.*]] = tensor.insert_slice %[[Y0]] into %{{.*}}[0, 0] [%[[N0]], 4]
// CHECK: %[[Y1:.*]] = moe.matmul %[[X1]], %arg1
// CHECK: %[[B:.*]] = tensor.insert_slice %[[Y1]] into %[[A]][%[[N0]], 0] [%[[N1]], 4]
// CHECK: %[[Y2:.*]] = moe.matmul %[[X2]], %arg1
// CHECK: %[[C:.*]] = tensor.insert_slice %[[Y2]] into %[[B]][%[[FIRST]], 0] [%[[N2]], 4]
// CHECK: return %[[C]]

// ONE-NOT: micro_batches
// ONE-NOT: slice

// BOTH: scf.for
// BOTH-COUNT-2: moe.matmul
// BOTH: scf.yield
// BOTH-NOT: moe.matmul
func.func @layer(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>) -> tensor<?x4xf32> {
  %y = moe.matmul %x, %w : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}
