// RUN: moe-opt %s --convert-moe-to-moe-gpu --moe-gpu-build-kernels --split-input-file --verify-diagnostics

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

func.func @tensors(%x: tensor<?x8xf16>) -> tensor<?x8xf16> {
  // expected-error @below {{is on tensors, but kernels need buffers}}
  %y = moe_gpu.copy %x into %x : (tensor<?x8xf16>, tensor<?x8xf16>) -> tensor<?x8xf16>
  return %y : tensor<?x8xf16>
}

// -----

!x = memref<?x8xf16>

func.func @prefetch(%x: !x, %w: memref<4x8x8xf16>, %tiles: memref<?x4xi32>,
                    %ids: memref<?x2xi32>, %y: !x) {
  // expected-error @below {{has hints that do not suit #moe_gpu.prefetch<topK = 3>}}
  moe_gpu.matmul %x, %w by %tiles hints %ids into %y {prefetch = #moe_gpu.prefetch<topK = 3>}
      : (!x, memref<4x8x8xf16>, memref<?x4xi32>, memref<?x2xi32>, !x) -> () {
  ^bb0(%a: f32): moe.yield %a
  }
  return
}
