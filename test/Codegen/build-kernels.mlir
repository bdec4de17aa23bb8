// RUN: moe-opt %s --convert-moe-to-moe-gpu --moe-gpu-build-kernels --cse --canonicalize | FileCheck %s
// RUN: sed 's/prologue,\?//' %s | moe-opt --convert-moe-to-moe-gpu=device=dependent-launch=0 \
// RUN:   --moe-gpu-overlap-launches --moe-gpu-build-kernels \
// RUN:   | FileCheck %s --check-prefix=SERIAL --implicit-check-not=await_inputs
// SERIAL-COUNT-4: gpu.launch
// The tile ops survive printing and parsing.
// RUN: moe-opt %s --convert-moe-to-moe-gpu --moe-gpu-build-kernels -o %t
// RUN: moe-opt %t --verify-roundtrip | diff %t -

!x = memref<?x128xbf16>

// CHECK-LABEL: func @dense
// CHECK: %[[W:.*]] = hopper.tensor_map %arg1 sizes 1x128x128 strides [16384, 128, 1] box [1, 64, 64]
// CHECK: %[[X:.*]] = hopper.tensor_map %arg0 sizes ?x128 strides [128, 1] box [16, 64]
// CHECK: gpu.launch
// CHECK: hopper.roles
// With a prologue, only the loader of the rows waits.
// CHECK-NOT: moe_gpu.await_inputs
// CHECK:   hopper.acquire
// CHECK:   hopper.load_weights %[[W]]
// CHECK:   moe_gpu.await_inputs
// CHECK:   hopper.acquire
// CHECK:   hopper.load_rows %{{.*}} of %[[X]]
// CHECK: consumer
// CHECK:   hopper.zero : !hopper.acc<64, 16, in_flight>
// CHECK:   scf.for
// CHECK:     hopper.await %
// CHECK:     hopper.mma %
// CHECK:     hopper.mma_throttle
// CHECK:     hopper.release
// CHECK:   %[[SUMS:.*]] = hopper.mma_wait
// CHECK:   hopper.release
// CHECK:   hopper.store %{{.*}} of %[[SUMS]] through %{{.*}} into %arg2
func.func @dense(%x: !x, %w: memref<128x128xbf16>, %y: !x) {
  moe_gpu.matmul %x, %w into %y
      {prologue, schedule = #moe_gpu.schedule<rows = 16, step = 16, slab = 64, depth = 64, stages = 4>}
      : (!x, memref<128x128xbf16>, !x) -> () { ^bb0(%sum: f32): moe.yield %sum }
  return
}

// The map pairs 8 gate rows with the up rows that lie 128 rows further on.
// CHECK-LABEL: func @gathered_and_gated
// CHECK: hopper.tensor_map %arg1 sizes 4x16x2x8x128 strides [32768, 1024, 16384, 128, 1] box [1, 4, 2, 8, 64]
// CHECK: hopper.roles
// CHECK:   moe_gpu.await_inputs
// CHECK:   %[[TOKENS:.*]] = hopper.lookup_rows %{{.*}} from %{{.*}} of %arg3
// CHECK:   hopper.gather_rows %arg0[%[[TOKENS]],
// CHECK: consumer
// CHECK:   scf.index_switch
// CHECK:     hopper.widen %{{.*}} : !hopper.acc<64, 64> to !hopper.acc<64, 96>
// CHECK:     hopper.mma %{{.*}} !hopper.acc<64, 96, in_flight>
// CHECK:   hopper.store stacked
// CHECK:     arith.divf %{{.*}} fastmath<arcp>
func.func @gathered_and_gated(%x: !x, %w: memref<4x256x128xbf16>, %tiles: memref<?x4xi32>,
                              %sources: memref<?xi32>, %y: !x) {
  moe_gpu.matmul stacked %x gather %sources, %w by %tiles into %y
      {schedule = #moe_gpu.schedule<rows = 96, step = 32, slab = 64, depth = 64, stages = 4>}
      : (!x, memref<4x256x128xbf16>, memref<?x4xi32>, memref<?xi32>, !x) -> () {
  ^bb0(%gate: f32, %up: f32):
    %0 = arith.divf %gate, %up : f32
    moe.yield %0
  }
  return
}

// CHECK-LABEL: func @combine_with_prologue
// CHECK: memref.load %arg1
// CHECK: memref.load %arg2
// CHECK-NOT: %arg0
// CHECK: moe_gpu.await_inputs
// CHECK: vector.load %arg0
// CHECK: math.fma
// CHECK: vector.store %{{.*}}, %arg3{{.*}} vector<8xbf16>
func.func @combine_with_prologue(%rows: !x, %positions: memref<?x1xi32>, %weights: memref<?x1xf32>, %y: !x) {
  moe_gpu.combine %rows[%positions], %weights into %y {prologue}
      : (!x, memref<?x1xi32>, memref<?x1xf32>, !x) -> () { ^bb0(%sum: f32): moe.yield %sum }
  return
}

// Rows of 6 elements are aligned to 2.
// CHECK-LABEL: func @narrow_map
// CHECK: moe_gpu.await_inputs
// CHECK: vector.load %arg0{{.*}} {alignment = 4 : i64} {{.*}} vector<2xf16>
// CHECK: vector.store %{{.*}}, %arg1{{.*}} {alignment = 8 : i64} {{.*}} vector<2xf32>
func.func @narrow_map(%x: memref<?x6xf16>, %y: memref<?x6xf32>) {
  moe_gpu.map %x into %y : (memref<?x6xf16>, memref<?x6xf32>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}
