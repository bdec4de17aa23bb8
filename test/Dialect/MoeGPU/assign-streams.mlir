// RUN: moe-opt %s --split-input-file --moe-gpu-assign-streams | FileCheck %s
// RUN: moe-opt %s --split-input-file --moe-gpu-assign-streams --moe-plan-workspace --canonicalize \
// RUN:   | FileCheck %s --check-prefix=PLAN

// Two chains, of which the first keeps its buffer while the second may run.
// CHECK-LABEL: func @parts
// CHECK-NEXT: record_event 0
// CHECK:      copy %arg0 into %[[A:[a-z_0-9]+]]
// CHECK-NEXT: copy %[[A]] into %arg1
// CHECK-NEXT: alloc
// CHECK-NEXT: use_stream 2
// CHECK-NEXT: await_event 0
// CHECK-NEXT: copy %arg0 into
// CHECK-NEXT: into %arg2
// CHECK-NEXT: record_event 1
// CHECK:      dealloc %[[A]]
// CHECK:      use_stream 0
// CHECK-NEXT: await_event 1
// CHECK-NEXT: return
// PLAN-LABEL: func @parts
// PLAN: constant 2048 : i64
func.func @parts(%x: memref<?x64xf32>, %y: memref<4x64xf32>, %z: memref<4x64xf32>, %w: memref<?xi8>)
    attributes {moe.forward, moe.micro_batches} {
  %a = memref.alloc() : memref<4x64xf32>
  moe_gpu.copy %x into %a : (memref<?x64xf32>, memref<4x64xf32>) -> ()
  moe_gpu.copy %a into %y : (memref<4x64xf32>, memref<4x64xf32>) -> ()
  %b = memref.alloc() : memref<4x64xf32>
  moe_gpu.copy %x into %b : (memref<?x64xf32>, memref<4x64xf32>) -> ()
  moe_gpu.copy %b into %z : (memref<4x64xf32>, memref<4x64xf32>) -> ()
  return
}

// -----

// Without micro-batches or collectives there is one stream, and one buffer.
// CHECK-LABEL: func @plain
// CHECK-NOT: {{stream|event}}
// PLAN-LABEL: func @plain
// PLAN: constant 1024 : i64
func.func @plain(%x: memref<?x64xf32>, %y: memref<4x64xf32>, %z: memref<4x64xf32>, %w: memref<?xi8>)
    attributes {moe.forward} {
  %a = memref.alloc() : memref<4x64xf32>
  moe_gpu.copy %x into %a : (memref<?x64xf32>, memref<4x64xf32>) -> ()
  moe_gpu.copy %a into %y : (memref<4x64xf32>, memref<4x64xf32>) -> ()
  %b = memref.alloc() : memref<4x64xf32>
  moe_gpu.copy %x into %b : (memref<?x64xf32>, memref<4x64xf32>) -> ()
  moe_gpu.copy %b into %z : (memref<4x64xf32>, memref<4x64xf32>) -> ()
  return
}

// -----

// Slices that may overlap are written in order, and a write waits for a read.
// CHECK-LABEL: func @ordered
// CHECK-NOT: {{stream|event}}
func.func @ordered(%x: memref<?x64xf32>, %y: memref<?x64xf32>, %z: memref<?x64xf32>, %w: memref<?xi8>)
    attributes {moe.forward, moe.micro_batches} {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?x64xf32>
  %a = memref.subview %y[0, 0] [%n, 64] [1, 1] : memref<?x64xf32> to memref<?x64xf32, strided<[64, 1]>>
  %b = memref.subview %y[1, 0] [%n, 64] [1, 1] : memref<?x64xf32> to memref<?x64xf32, strided<[64, 1], offset: 64>>
  moe_gpu.copy %x into %a : (memref<?x64xf32>, memref<?x64xf32, strided<[64, 1]>>) -> ()
  moe_gpu.copy %x into %b : (memref<?x64xf32>, memref<?x64xf32, strided<[64, 1], offset: 64>>) -> ()
  moe_gpu.copy %z into %x : (memref<?x64xf32>, memref<?x64xf32>) -> ()
  return
}
