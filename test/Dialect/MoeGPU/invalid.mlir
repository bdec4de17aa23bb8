// RUN: moe-opt %s --moe-gpu-build-kernels --split-input-file --verify-diagnostics

// expected-error @below {{stages is 1, but must be from 2 to}}
#schedule = #moe_gpu.schedule<rows = 16, step = 16, slab = 64, depth = 64, stages = 1>

// -----

// expected-error @below {{rows is 48, but must be a multiple of 32}}
#schedule = #moe_gpu.schedule<rows = 48, step = 32, slab = 64, depth = 64, stages = 4>

// -----

// expected-error @below {{a tile's sums take 256 registers}}
#schedule = #moe_gpu.schedule<rows = 256, step = 16, slab = 128, depth = 64, stages = 4>

// -----

func.func @matmul(%x: memref<?x9xf16>, %w: memref<8x9xf16>, %y: memref<?x8xf16>) {
  // expected-error @below {{the input's width is 9, but must be a multiple of 8}}
  moe_gpu.matmul %x, %w into %y
      : (memref<?x9xf16>, memref<8x9xf16>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

func.func @matmul(%x: memref<?x8xf16>, %w: memref<8x8xf16>, %y: memref<?x4xf16>) {
  // expected-error @below {{the gated width is 4, but must be a multiple of 8}}
  moe_gpu.matmul stacked %x, %w into %y
      : (memref<?x8xf16>, memref<8x8xf16>, memref<?x4xf16>) -> () { ^bb0(%a: f32, %b: f32): moe.yield %a }
  return
}

// -----

func.func @matmul(%x: memref<?x8xf16>, %w: memref<8x8xf16>, %y: memref<?x8xf16>) {
  // expected-error @below {{bytes of shared memory, but a block has 232448}}
  moe_gpu.matmul %x, %w into %y
      {schedule = #moe_gpu.schedule<rows = 16, step = 16, slab = 64, depth = 64, stages = 32>}
      : (memref<?x8xf16>, memref<8x8xf16>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

func.func @matmul(%x: memref<?x8xf16>, %w: memref<8x8xf16>, %y: memref<?x8xf16>) {
  // expected-error @below {{has not been through --moe-gpu-select-schedules}}
  moe_gpu.matmul %x, %w into %y
      : (memref<?x8xf16>, memref<8x8xf16>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

func.func @tensors(%x: tensor<?x8xf16>) -> tensor<?x8xf16> {
  // expected-error @below {{is on tensors, but kernels need buffers}}
  %y = moe_gpu.copy %x into %x : (tensor<?x8xf16>, tensor<?x8xf16>) -> tensor<?x8xf16>
  return %y : tensor<?x8xf16>
}

// -----

func.func @map(%x: memref<?x8xf16>) {
  // expected-error @below {{has 2 sizes, 2 strides and a box of rank 1}}
  %map = moe_gpu.tensor_map %x sizes ?x8 strides [8, 1] box [16] : memref<?x8xf16>
  return
}

// -----

!ring = !moe_gpu.ring<element = f16,
    schedule = <rows = 16, step = 16, slab = 64, depth = 64, stages = 4>>
func.func @mma(%ring: !ring, %i: i32, %acc: !moe_gpu.acc<64, 32>) {
  // expected-error @below {{does not fit}}
  %0 = moe_gpu.mma %ring[%i] slab %i into %acc : !ring, !moe_gpu.acc<64, 32>
  return
}

// -----

func.func @widen(%acc: !moe_gpu.acc<64, 32>) {
  // expected-error @below {{cannot widen '!moe_gpu.acc<64, 32>' to '!moe_gpu.acc<64, 16>'}}
  %0 = moe_gpu.widen %acc : !moe_gpu.acc<64, 32> to !moe_gpu.acc<64, 16>
  return
}

// -----

!x = memref<?x8xf16>

func.func @forecast(%x: !x, %w: memref<4x8x8xf16>, %tiles: memref<?x4xi32>,
                    %ids: memref<?x2xi32>, %y: !x) {
  // expected-error @below {{has clues that do not suit #moe_gpu.forecast<topK = 3>}}
  moe_gpu.matmul %x, %w by %tiles clues %ids into %y {forecast = #moe_gpu.forecast<topK = 3>}
      : (!x, memref<4x8x8xf16>, memref<?x4xi32>, memref<?x2xi32>, !x) -> () {
  ^bb0(%a: f32): moe.yield %a
  }
  return
}
