// RUN: moe-opt %s --convert-tasks-to-runtime --split-input-file --verify-diagnostics | FileCheck %s

// The constant is not captured, and the struct is allocated outside the loop.
// CHECK: llvm.func @moeParallelFor(i64, !llvm.ptr, !llvm.ptr)
// CHECK-LABEL: func @layer
// CHECK: %[[SLOT:.*]] = llvm.alloca %{{.*}} x !llvm.struct<(i64, struct<(ptr, ptr, i64, array<2 x i64>, array<2 x i64>)>)>
// CHECK: scf.for
// CHECK: %[[TOTAL:.*]] = arith.muli
// CHECK: %[[COUNT:.*]] = arith.index_cast %[[TOTAL]]
// CHECK: %[[TASK:.*]] = llvm.mlir.addressof @moeTask
// CHECK: llvm.store %{{.*}}, %[[SLOT]]
// CHECK: llvm.call @moeParallelFor(%[[COUNT]], %[[TASK]], %[[SLOT]])

// CHECK-LABEL: llvm.func internal @moeTask(%arg0: i64, %arg1: !llvm.ptr)
// CHECK: %[[ONE:.*]] = arith.constant 1.0
// CHECK: %[[POSITIONS:.*]]:2 = affine.delinearize_index
// CHECK: %[[BLOCK:.*]] = arith.muli %[[POSITIONS]]#1, %c4
// CHECK: scf.for %[[LANE:.*]] =
// CHECK: %[[COLUMN:.*]] = arith.addi %[[BLOCK]], %[[LANE]]
// CHECK: memref.store %[[ONE]], %{{.*}}[%[[POSITIONS]]#0, %[[COLUMN]]]
func.func @layer(%y: memref<?x12xf32>, %rows: index, %repeats: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  scf.for %repeat = %c0 to %repeats step %c1 {
    scf.forall (%row, %block) = (0, 0) to (%rows, 12) step (1, 4) {
      scf.forall (%lane) in (4) {
        %column = arith.addi %block, %lane : index
        memref.store %one, %y[%row, %column] : memref<?x12xf32>
      }
    }
  }
  return
}

// -----

func.func @tensor(%x: tensor<4xf32>, %y: memref<4xf32>) {
  // expected-error @+1 {{uses a value of type 'tensor<4xf32>', which cannot be passed to a task}}
  scf.forall (%i) in (4) {
    %0 = tensor.extract %x[%i] : tensor<4xf32>
    memref.store %0, %y[%i] : memref<4xf32>
  }
  return
}
