// RUN: moe-opt %s --convert-hopper-to-nvvm --convert-moe-gpu-to-nvvm --split-input-file --verify-diagnostics

!pipe = !hopper.pipeline<element = f16, schedule = <rows = 32, step = 16, slab = 64, depth = 64, stages = 4>>
gpu.module @kernels {
  func.func @kernel(%pipe: !pipe, %i: i32, %map: !hopper.tensor_map) {
    // expected-error @below {{has 1 coordinates, but needs 3}}
    hopper.load_weights %map[%i] into %pipe[%i] : !pipe
    return
  }
}

// -----

!pipe = !hopper.pipeline<element = f16, schedule = <rows = 32, step = 16, slab = 64, depth = 64, stages = 4>, format = <int4 block 1 x 32>>
gpu.module @kernels {
  func.func @kernel(%pipe: !pipe, %i: i32, %map: !hopper.tensor_map) {
    // expected-error @below {{needs scales for packed weights}}
    hopper.load_weights %map[%i, %i, %i] into %pipe[%i] : !pipe
    return
  }
}

// -----

!pipe = !hopper.pipeline<element = f16, schedule = <rows = 32, step = 16, slab = 64, depth = 64, stages = 4>>
gpu.module @kernels {
  func.func @kernel(%pipe: !pipe, %i: i32, %x: memref<?x144xf8E4M3FN>) {
    // expected-error @below {{needs an e4m3 pipeline}}
    hopper.load_row_scales %x[%i] at %i width 128 into %pipe[%i] : memref<?x144xf8E4M3FN>, !pipe
    return
  }
}

// -----

!pipe = !hopper.pipeline<element = f16, schedule = <rows = 32, step = 16, slab = 64, depth = 64, stages = 4>>
gpu.module @kernels {
  func.func @kernel(%pipe: !pipe, %i: i32, %acc: !hopper.acc<64, 8>, %y: memref<?x8xf16>) {
    // expected-error @below {{cannot store '!hopper.acc<64, 8>' through}}
    "hopper.store"(%pipe, %acc, %y, %i, %i, %i) <{operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 0, 0, 0, 0>}>
        ({ ^bb0(%a: f32): moe.yield %a }) : (!pipe, !hopper.acc<64, 8>, memref<?x8xf16>, i32, i32, i32) -> ()
    return
  }
}

// -----

!pipe = !hopper.pipeline<element = f16, schedule = <rows = 32, step = 16, slab = 64, depth = 64, stages = 4>, staged_columns = 64>
gpu.module @kernels {
  func.func @kernel(%pipe: !pipe, %i: i32, %acc: !hopper.acc<64, 32>, %y: memref<?x8xf8E4M3FN>) {
    // expected-error @below {{cannot store to 'memref<?x8xf8E4M3FN>' through}}
    "hopper.store"(%pipe, %acc, %y, %i, %i, %i) <{operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 0, 0, 0, 0>}>
        ({ ^bb0(%a: f32): moe.yield %a }) : (!pipe, !hopper.acc<64, 32>, memref<?x8xf8E4M3FN>, i32, i32, i32) -> ()
    return
  }
}
