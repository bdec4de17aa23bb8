// RUN: moe-opt %s --moe-gpu-hoist-padding | FileCheck %s --implicit-check-not=moe_gpu.copy

// The copies take 80 and 320 bytes, and each starts at a multiple of 256.
// CHECK-LABEL: func @layer
// CHECK-SAME: %arg3: memref<768xi8>
// CHECK-DAG: memref.view %arg3[%c0]{{.*}} to memref<5x8xbf16>
// CHECK-DAG: memref.view %arg3[%c256]{{.*}} to memref<4x5x8xbf16>
// CHECK: moe_gpu.copy %arg0

// CHECK-LABEL: func @prepare
// CHECK-SAME: %arg3: memref<768xi8>{{.*}} attributes {moe.prepare}
// CHECK: %[[FIRST:.*]] = memref.view %arg3[%c0]
// CHECK: moe_gpu.copy %arg1 into %[[FIRST]]
// CHECK: %[[SECOND:.*]] = memref.view %arg3[%c256]
// CHECK: moe_gpu.copy %arg2 into %[[SECOND]]
func.func @layer(%x: memref<?x3xbf16>, %dense: memref<5x3xbf16>, %experts: memref<4x5x3xbf16>,
                 %prepared: memref<0xi8>, %workspace: memref<?xi8>) attributes {moe.forward} {
  %c0 = arith.constant 0 : index
  %tokens = memref.dim %x, %c0 : memref<?x3xbf16>
  %0 = memref.alloc(%tokens) : memref<?x8xbf16>
  moe_gpu.copy %x into %0 : (memref<?x3xbf16>, memref<?x8xbf16>) -> ()
  %1 = memref.alloc() : memref<5x8xbf16>
  moe_gpu.copy %dense into %1 : (memref<5x3xbf16>, memref<5x8xbf16>) -> ()
  %2 = memref.alloc() : memref<4x5x8xbf16>
  moe_gpu.copy %experts into %2 : (memref<4x5x3xbf16>, memref<4x5x8xbf16>) -> ()
  return
}
