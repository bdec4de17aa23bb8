// A launch and its kernel agree on the fields of a memref: the aligned pointer,
// then what is dynamic of the offset, the sizes and the strides.

// RUN: moe-opt %s --pass-pipeline='builtin.module(convert-moe-to-moe-gpu,convert-moe-gpu-to-runtime,gpu.module(finalize-moe-gpu-to-nvvm),canonicalize)' \
// RUN:   | FileCheck %s

!rows = memref<?x72xf16, strided<[72, 1], offset: ?>>

module attributes {gpu.container_module} {
  // CHECK-LABEL: func @host
  // CHECK-SAME:    %[[SCALE:[^ ]*]]: f32
  // CHECK: llvm.alloca {{.*}} !llvm.array<5 x ptr>
  // CHECK: %[[ROWS:.*]] = llvm.extractvalue %[[X:.*]][1]
  // CHECK: %[[OFFSET:.*]] = llvm.extractvalue %[[X]][2]
  // CHECK: %[[COUNT:.*]] = llvm.extractvalue %[[X]][3, 0]
  // CHECK: llvm.store %[[ROWS]]
  // CHECK: llvm.store %[[OFFSET]]
  // CHECK: llvm.store %[[COUNT]]
  // CHECK: llvm.store %[[SCALE]]
  // CHECK: %[[TABLE:.*]] = llvm.extractvalue %{{.*}}[1]
  // CHECK: llvm.store %[[TABLE]]
  // CHECK: llvm.call @moeLaunch
  func.func @host(%x: !rows, %scale: f32, %table: memref<4xf32>) {
    %one = arith.constant 1 : index
    gpu.launch_func @kernels::@work blocks in (%one, %one, %one) threads in (%one, %one, %one)
        args(%x : !rows, %scale : f32, %table : memref<4xf32>)
    return
  }

  gpu.module @kernels {
    // CHECK-LABEL: llvm.func @work
    // CHECK-SAME: (%[[ROWS:[^ ]*]]: !llvm.ptr, %[[OFFSET:[^ ]*]]: i64, %[[COUNT:[^ ]*]]: i64, %{{[^ ]*}}: f32, %{{[^ ]*}}: !llvm.ptr)
    // CHECK: unrealized_conversion_cast %[[COUNT]]
    // CHECK: llvm.getelementptr %[[ROWS]][%[[OFFSET]]]
    gpu.func @work(%x: !rows, %scale: f32, %table: memref<4xf32>) kernel {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %value = arith.constant 0.0 : f16
      %count = memref.dim %x, %zero : !rows
      %last = arith.subi %count, %one : index
      memref.store %value, %x[%last, %zero] : !rows
      gpu.return
    }
  }
}
