// RUN: moe-opt %s --split-input-file --verify-diagnostics --moe-emit-entry-points | FileCheck %s

// CHECK: func private @layer(%arg0: memref<?x4xf32>, %arg1

// CHECK-LABEL: func @moeLayerForward(%arg0: i64, %arg1: !llvm.ptr)
// CHECK: %[[BYTES:.*]] = call @moeLayerWorkspaceSize(%arg0)
// CHECK: llvm.getelementptr %arg1[0]
// CHECK: llvm.insertvalue %arg0, %{{.*}}[3, 0]
// CHECK: %[[X:.*]] = builtin.unrealized_conversion_cast {{.*}} to memref<?x4xf32>
// CHECK: llvm.getelementptr %arg1[1]
// CHECK: llvm.insertvalue %[[BYTES]], %{{.*}}[3, 0]
// CHECK: %[[WORKSPACE:.*]] = builtin.unrealized_conversion_cast {{.*}} to memref<?xi8>
// CHECK: call @layer(%[[X]], %[[WORKSPACE]])
func.func @layer(%x: memref<?x4xf32> {moe.name = "x"}, %w: memref<?xi8>)
    attributes {moe.forward} {
  return
}
func.func private @moeLayerWorkspaceSize(i64) -> i64

// -----

// expected-error @below {{expected 1 function marked moe.forward by moe-expose-buffers, but found 0}}
module {}

// -----

// expected-error @below {{expected the signature that moe-expose-buffers gives}}
func.func @layer(%x: memref<?x4xf32>) attributes {moe.forward} { return }

// -----

// expected-error @below {{expected @moeLayerWorkspaceSize, which moe-plan-workspace defines}}
module {
  func.func @layer(%x: memref<?x4xf32>, %w: memref<?xi8>) attributes {moe.forward} { return }
}

// -----

// expected-error @below {{the name @moeLayerForward is reserved for an entry point}}
func.func @moeLayerForward(%x: memref<?x4xf32>, %w: memref<?xi8>) attributes {moe.forward} { return }
func.func private @moeLayerWorkspaceSize(i64) -> i64
