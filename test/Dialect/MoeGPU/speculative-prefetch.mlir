// RUN: moe-opt %s --convert-moe-to-moe-gpu --moe-gpu-overlap-launches --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=hints
// RUN: moe-opt %s --convert-moe-to-moe-gpu --moe-gpu-overlap-launches --moe-gpu-select-schedules \
// RUN:   --moe-gpu-build-kernels | FileCheck %s --check-prefix=KERNEL

!logits = memref<?x4xf32>
!ids = memref<?x2xi32>
!gains = memref<?x2xf32>
!sources = memref<?xi32>
!tiles = memref<?x4xi32>
!counts = memref<4xi32>
!scratch = memref<128x5xi32>
!x = memref<?x512xbf16>
!w = memref<4x512x512xbf16>

// The ids are still being written, so the first matmul chooses for itself.
// CHECK-LABEL: func @routed
// CHECK-SAME: %[[LOGITS:arg0]]:
// CHECK: hints %[[LOGITS]] into
// CHECK-SAME: #moe_gpu.prefetch<topK = 2, routing = <score = softmax, byLogits = true>>

// Only the kernel for few rows prefetches, before it waits.
// KERNEL-LABEL: func @routed
// KERNEL: gpu.launch {{.*}}_32x64
// KERNEL: } consumer {
// KERNEL-NOT: moe_gpu.await_inputs
// KERNEL: hopper.prefetch_weights
// KERNEL: moe_gpu.await_inputs
// KERNEL: gpu.launch {{.*}}_192x128
// KERNEL-NOT: hopper.prefetch_weights
// KERNEL: return
func.func @routed(%logits: !logits, %x: !x, %w: !w, %hidden: !x, %y: !x, %ids: !ids,
                  %gains: !gains, %positions: !ids, %sources: !sources, %tiles: !tiles,
                  %counts: !counts, %scratch: !scratch) {
  moe_gpu.route_and_order <score = softmax> %logits
      into %ids, %gains, %positions, %sources, %tiles, %counts, %scratch
      : (!logits, !ids, !gains, !ids, !sources, !tiles, !counts, !scratch) -> ()
  moe_gpu.matmul %x gather %sources, %w by %tiles into %hidden
      : (!x, !w, !tiles, !sources, !x) -> () { ^bb0(%sum: f32): moe.yield %sum }
  moe_gpu.matmul %hidden, %w by %tiles into %y
      : (!x, !w, !tiles, !x) -> () { ^bb0(%sum: f32): moe.yield %sum }
  return
}

// A bias is added to the scores, so those are needed.
// CHECK-LABEL: func @biased
// CHECK: hints %arg0, %arg1 into
// CHECK-SAME: #moe_gpu.prefetch<topK = 2, routing = <score = sigmoid>>
func.func @biased(%logits: !logits, %bias: memref<4xf32>, %x: !x, %w: !w, %y: !x, %ids: !ids,
                  %gains: !gains, %positions: !ids, %sources: !sources, %tiles: !tiles,
                  %counts: !counts, %scratch: !scratch) {
  moe_gpu.route_and_order <score = sigmoid> %logits bias %bias
      into %ids, %gains, %positions, %sources, %tiles, %counts, %scratch
      : (!logits, memref<4xf32>, !ids, !gains, !ids, !sources, !tiles, !counts, !scratch) -> ()
  moe_gpu.matmul %x gather %sources, %w by %tiles into %y
      : (!x, !w, !tiles, !sources, !x) -> () { ^bb0(%sum: f32): moe.yield %sum }
  return
}

// CHECK-LABEL: func @given
// CHECK: hints %arg0 into {{.*}} #moe_gpu.prefetch<topK = 2>
func.func @given(%ids: !ids, %x: !x, %w: !w, %y: !x, %positions: !ids, %sources: !sources,
                 %tiles: !tiles, %counts: !counts, %scratch: !scratch) {
  moe_gpu.order %ids into %positions, %sources, %tiles, %counts, %scratch
      : (!ids, !ids, !sources, !tiles, !counts, !scratch) -> ()
  moe_gpu.matmul %x gather %sources, %w by %tiles into %y
      : (!x, !w, !tiles, !sources, !x) -> () { ^bb0(%sum: f32): moe.yield %sum }
  return
}
