// RUN: moe-opt %s --convert-moe-to-moe-gpu --split-input-file --moe-gpu-select-schedules --verify-diagnostics \
// RUN:   --canonicalize --mlir-print-local-scope | FileCheck %s

!ids = memref<?x2xi32>
!tiles = memref<?x4xi32>
!x = memref<?x512xbf16>

// The plan and its matmuls change regime at the same row counts. The smallest
// tiles are not claimed from a counter.
// CHECK-LABEL: func @plan
// CHECK-COUNT-2: arith.cmpi ule, %{{.*}}, %[[SOME:c[0-9]+]] :
// CHECK-COUNT-3: arith.cmpi ule, %{{.*}}, %[[FEW:c[0-9]+]] :
// CHECK: moe_gpu.order {{.*}} tile_rows(
// CHECK: arith.cmpi ule, %{{.*}}, %[[FEW]]
// CHECK: moe_gpu.matmul %arg0 gather {{.*}} {schedule = {{.*}}<rows = 32,
// CHECK: arith.cmpi ule, %{{.*}}, %[[SOME]]
// CHECK: moe_gpu.matmul %arg0 gather {{.*}}counter = 1 {{.*}}<rows = 192,
// CHECK: moe_gpu.matmul %arg0 gather {{.*}}counter = 1 {{.*}}<rows = 176, {{.*}}paired = true
// CHECK: moe_gpu.matmul {{.*}} {schedule = {{.*}}<rows = 32,
// CHECK: moe_gpu.matmul {{.*}}counter = 2 {{.*}}<rows = 192,
// CHECK: moe_gpu.matmul {{.*}}counter = 2 {{.*}}<rows = 176, {{.*}}alternate = true, twin = true
func.func @plan(%x: !x, %w: memref<4x512x512xbf16>, %hidden: !x, %y: !x, %ids: !ids,
                %positions: !ids, %sources: memref<?xi32>, %tiles: !tiles,
                %counts: memref<4xi32>, %scratch: memref<128x5xi32>) {
  moe_gpu.order %ids into %positions, %sources, %tiles, %counts, %scratch
      : (!ids, !ids, memref<?xi32>, !tiles, memref<4xi32>, memref<128x5xi32>) -> ()
  moe_gpu.matmul %x gather %sources, %w by %tiles into %hidden
      : (!x, memref<4x512x512xbf16>, !tiles, memref<?xi32>, !x) -> () { ^bb0(%sum: f32): moe.yield %sum }
  moe_gpu.matmul %hidden, %w by %tiles into %y
      : (!x, memref<4x512x512xbf16>, !tiles, !x) -> () { ^bb0(%sum: f32): moe.yield %sum }
  return
}

// Many rows of a very wide expert are gathered first.
// CHECK-LABEL: func @wide
// CHECK-COUNT-2: moe_gpu.matmul %arg0 gather
// CHECK: %[[ROWS:.*]] = memref.alloc
// CHECK: moe_gpu.copy %arg0 gather %{{.*}} into %[[ROWS]]
// CHECK: moe_gpu.matmul %[[ROWS]], %arg1 by
func.func @wide(%x: !x, %w: memref<4x32768x512xbf16>, %y: memref<?x32768xbf16>, %ids: !ids,
                %positions: !ids, %sources: memref<?xi32>, %tiles: !tiles,
                %counts: memref<4xi32>, %scratch: memref<128x5xi32>) {
  moe_gpu.order %ids into %positions, %sources, %tiles, %counts, %scratch
      : (!ids, !ids, memref<?xi32>, !tiles, memref<4xi32>, memref<128x5xi32>) -> ()
  moe_gpu.matmul %x gather %sources, %w by %tiles into %y
      : (!x, memref<4x32768x512xbf16>, !tiles, memref<?xi32>, memref<?x32768xbf16>) -> () {
  ^bb0(%sum: f32): moe.yield %sum
  }
  return
}

// A given schedule stays. Its matmul may run twice, so it gets no counter.
// CHECK-LABEL: func @given
// CHECK: moe_gpu.order {{.*}} tile_rows(%c64_i32, %c32_i32, %c2_i32)
// CHECK-NOT: scf.if
// CHECK: into %arg2 {schedule = #moe_gpu.schedule<rows = 64,
func.func @given(%x: !x, %w: memref<4x512x512xbf16>, %y: !x, %ids: !ids, %n: index,
                 %positions: !ids, %sources: memref<?xi32>, %tiles: !tiles,
                 %counts: memref<4xi32>, %scratch: memref<128x5xi32>) {
  moe_gpu.order %ids into %positions, %sources, %tiles, %counts, %scratch
      : (!ids, !ids, memref<?xi32>, !tiles, memref<4xi32>, memref<128x5xi32>) -> ()
  %c1 = arith.constant 1 : index
  scf.for %i = %c1 to %n step %c1 {
    moe_gpu.matmul %x, %w by %tiles into %y
        {schedule = #moe_gpu.schedule<rows = 64, step = 32, slab = 64, depth = 64, stages = 4, paired = true>}
        : (!x, memref<4x512x512xbf16>, !tiles, !x) -> () { ^bb0(%sum: f32): moe.yield %sum }
  }
  return
}

// A gate is too narrow for the largest tiles.
// CHECK-LABEL: func @gate
// CHECK: moe_gpu.matmul {{.*}}<rows = 16,
// CHECK: moe_gpu.matmul {{.*}}<rows = 192,
// CHECK-NOT: moe_gpu.matmul
func.func @gate(%x: !x, %w: memref<128x512xbf16>, %y: memref<?x128xf32>) {
  moe_gpu.matmul %x, %w into %y
      : (!x, memref<128x512xbf16>, memref<?x128xf32>) -> () { ^bb0(%sum: f32): moe.yield %sum }
  return
}

// -----

!ids = memref<?x2xi32>
!tiles = memref<?x4xi32>
!x = memref<?x512xbf16>

func.func @disagreeing(%x: !x, %w: memref<4x512x512xbf16>, %y: !x, %ids: !ids, %positions: !ids,
                       %sources: memref<?xi32>, %tiles: !tiles, %counts: memref<4xi32>,
                       %scratch: memref<128x5xi32>) {
  // expected-error @below {{cannot cut tiles of 16 rows for one matmul and of 32 for another}}
  moe_gpu.order %ids into %positions, %sources, %tiles, %counts, %scratch
      : (!ids, !ids, memref<?xi32>, !tiles, memref<4xi32>, memref<128x5xi32>) -> ()
  moe_gpu.matmul %x, %w by %tiles into %y
      {schedule = #moe_gpu.schedule<rows = 16, step = 16, slab = 64, depth = 64, stages = 4>}
      : (!x, memref<4x512x512xbf16>, !tiles, !x) -> () { ^bb0(%sum: f32): moe.yield %sum }
  moe_gpu.matmul %y, %w by %tiles into %x
      {schedule = #moe_gpu.schedule<rows = 32, step = 16, slab = 64, depth = 64, stages = 4>}
      : (!x, memref<4x512x512xbf16>, !tiles, !x) -> () { ^bb0(%sum: f32): moe.yield %sum }
  return
}
