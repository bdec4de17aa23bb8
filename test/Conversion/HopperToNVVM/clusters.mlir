// RUN: moe-opt %s --convert-moe-to-moe-gpu --moe-gpu-build-kernels --moe-gpu-outline-kernels \
// RUN:   --convert-moe-gpu-to-runtime --convert-hopper-to-nvvm --convert-moe-gpu-to-nvvm --cse --canonicalize | FileCheck %s

!x = memref<?x128xbf16>

// CHECK-LABEL: gpu.func @expert_matmul
// CHECK-SAME: schedule = #moe_gpu.schedule<{{.*}}paired = true
// The barriers are ready in both blocks before either signals one.
// CHECK: nvvm.fence.mbarrier.init
// CHECK: nvvm.cluster.arrive
// CHECK: nvvm.cluster.wait
// The weights' loader claims the next tile, loads this one, and announces.
// CHECK: memref.atomic_rmw addi
// CHECK: nvvm.cp.async.bulk.tensor{{.*}}multicast_mask
// CHECK: nvvm.mapa
// CHECK: llvm.store volatile
// The rows' loader follows, and loads only for its own block.
// CHECK: llvm.load volatile
// CHECK: nvvm.cp.async.bulk.tensor
// CHECK-NOT: multicast_mask
// A consumer frees a stage in both blocks.
// CHECK: nvvm.wgmma.mma_async
// CHECK: %[[BARRIER:.*]] = nvvm.mapa
// CHECK: nvvm.mbarrier.arrive %[[BARRIER]]
// CHECK: nvvm.cluster.wait
// CHECK-NEXT: gpu.return
func.func @paired(%x: !x, %w: memref<4x128x128xbf16>, %tiles: memref<?x4xi32>, %y: !x) {
  moe_gpu.matmul %x, %w by %tiles into %y
      {counter = 1 : i32,
       schedule = #moe_gpu.schedule<rows = 16, step = 16, slab = 64, depth = 64, stages = 4, paired = true>}
      : (!x, memref<4x128x128xbf16>, memref<?x4xi32>, !x) -> () { ^bb0(%sum: f32): moe.yield %sum }
  return
}
