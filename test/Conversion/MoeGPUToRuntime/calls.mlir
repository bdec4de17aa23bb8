// RUN: moe-opt %s --convert-moe-to-moe-gpu --convert-moe-gpu-to-runtime | FileCheck %s

module attributes {gpu.container_module} {
  // The driver counts strides in bytes, and has none for the innermost dimension.
  // CHECK-LABEL: func @host
  // CHECK: %[[STRIDE:.*]] = llvm.mlir.constant(144 : i64)
  // CHECK: llvm.store %[[STRIDE]]
  // CHECK: llvm.call @moeEncodeTensorMap(%[[MAP:[0-9]+]],
  // CHECK: %[[BLOCKS:.*]] = llvm.call @moeGetMultiprocessors()
  // CHECK: %[[KERNEL:.*]] = llvm.mlir.constant(0 : i32)
  // CHECK: llvm.store %[[MAP]]
  // CHECK: llvm.call @moeLaunch(%[[KERNEL]], %[[BLOCKS]],
  // CHECK: llvm.call @moeCopy
  func.func @host(%x: memref<?x72xf16>, %y: memref<?x72xf16>) {
    %one = arith.constant 1 : index
    %threads = arith.constant 256 : index
    %bytes = arith.constant 4096 : i32
    %map = hopper.tensor_map %x sizes ?x72 strides [72, 1] box [16, 64] : memref<?x72xf16>
    %blocks = moe_gpu.multiprocessors
    gpu.launch_func @kernels::@work blocks in (%blocks, %one, %one)
        threads in (%threads, %one, %one) dynamic_shared_memory_size %bytes
        args(%map : !hopper.tensor_map)
    memref.copy %x, %y : memref<?x72xf16> to memref<?x72xf16>
    return
  }

  gpu.module @kernels {
    gpu.func @work(%map: !hopper.tensor_map) kernel {
      gpu.return
    }
  }

  // CHECK: llvm.mlir.global external constant @moeKernelCount(1 : i32)
  // CHECK: llvm.mlir.global external constant @moeKernels()
  // CHECK: llvm.mlir.addressof @name.work
  // CHECK: llvm.mlir.constant(256 : i32)
  // CHECK: llvm.mlir.constant(4096 : i32)
}
