// RUN: moe-opt %s --convert-moe-to-moe-gpu=device=multiprocessors=114,tail-tiles=0.5 \
// RUN:   | moe-opt --mlir-print-local-scope | FileCheck %s
// CHECK: moe_gpu.target = #moe_gpu.target<chip = "sm_90a", capability = 90,
// CHECK-SAME: multiprocessors = 114,
// CHECK-SAME: costs = {"tail-tiles" = 5.000000e-01 : f64}>

// RUN: not moe-opt %s --convert-moe-to-moe-gpu=chip=sm_70 2>&1 | FileCheck %s --check-prefix=CHIP
// CHIP: there is no target 'sm_70', only

// RUN: not moe-opt %s --moe-gpu-select-schedules 2>&1 | FileCheck %s --check-prefix=NONE
// NONE: the module has no moe_gpu.target

// RUN: moe-opt %s --convert-moe-to-moe-gpu=device=shared-memory=96 --moe-gpu-select-schedules=explain 2>&1 \
// RUN:   | FileCheck %s --check-prefix=EXPLAIN
// EXPLAIN: 16384  tokens of w
// EXPLAIN: not {"rows": 32, "depth": 256}: 2 stages take {{.*}} bytes of shared memory, but a block has 98304
// EXPLAIN: costs: launch-seconds=

!x = memref<?x512xbf16>

func.func @dense(%x: !x, %w: memref<512x512xbf16> {moe.name = "w"}, %y: !x) {
  moe_gpu.matmul %x, %w into %y
      : (!x, memref<512x512xbf16>, !x) -> () { ^bb0(%sum: f32): moe.yield %sum }
  return
}
