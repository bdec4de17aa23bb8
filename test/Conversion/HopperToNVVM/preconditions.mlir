// RUN: moe-opt %s --convert-moe-gpu-to-nvvm --split-input-file --verify-diagnostics

!ring = !moe_gpu.ring<element = f16, schedule = <rows = 32, step = 16, slab = 64, depth = 64, stages = 4>>
gpu.module @kernels {
  func.func @kernel(%ring: !ring, %i: i32, %map: !moe_gpu.tensor_map) {
    // expected-error @below {{has 1 coordinates, but needs 3}}
    moe_gpu.load_weights %map[%i] into %ring[%i] : !ring
    return
  }
}

// -----

!ring = !moe_gpu.ring<element = f16, schedule = <rows = 32, step = 16, slab = 64, depth = 64, stages = 4>, format = <int4 block 1 x 32>>
gpu.module @kernels {
  func.func @kernel(%ring: !ring, %i: i32, %map: !moe_gpu.tensor_map) {
    // expected-error @below {{needs scales for 4-bit weights}}
    moe_gpu.load_weights %map[%i, %i, %i] into %ring[%i] : !ring
    return
  }
}

// -----

!ring = !moe_gpu.ring<element = f16, schedule = <rows = 32, step = 16, slab = 64, depth = 64, stages = 4>>
gpu.module @kernels {
  func.func @kernel(%ring: !ring, %i: i32, %x: memref<?x144xf8E4M3FN>) {
    // expected-error @below {{needs an e4m3 ring}}
    moe_gpu.load_row_scales %x[%i] at %i width 128 into %ring[%i] : memref<?x144xf8E4M3FN>, !ring
    return
  }
}

// -----

!ring = !moe_gpu.ring<element = f16, schedule = <rows = 32, step = 16, slab = 64, depth = 64, stages = 4>>
gpu.module @kernels {
  func.func @kernel(%ring: !ring, %i: i32, %acc: !moe_gpu.acc<64, 8>, %y: memref<?x8xf16>) {
    // expected-error @below {{cannot store '!moe_gpu.acc<64, 8>' through}}
    "moe_gpu.store"(%ring, %acc, %y, %i, %i, %i) <{operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 0, 0>}>
        ({ ^bb0(%a: f32): moe.yield %a }) : (!ring, !moe_gpu.acc<64, 8>, memref<?x8xf16>, i32, i32, i32) -> ()
    return
  }
}

// -----

!ring = !moe_gpu.ring<element = f16, schedule = <rows = 32, step = 16, slab = 64, depth = 64, stages = 4>, staged_columns = 64>
gpu.module @kernels {
  func.func @kernel(%ring: !ring, %i: i32, %acc: !moe_gpu.acc<64, 32>, %y: memref<?x8xf32>) {
    // expected-error @below {{cannot store to 'memref<?x8xf32>' through}}
    "moe_gpu.store"(%ring, %acc, %y, %i, %i, %i) <{operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 0, 0>}>
        ({ ^bb0(%a: f32): moe.yield %a }) : (!ring, !moe_gpu.acc<64, 32>, memref<?x8xf32>, i32, i32, i32) -> ()
    return
  }
}
