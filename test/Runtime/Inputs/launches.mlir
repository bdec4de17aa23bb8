// A layer that calls the runtime by hand, so that the tests know every call.
// It is already lowered, but for the function that gives its signature.
module attributes {gpu.container_module} {
  gpu.module @kernels {
    llvm.func @fill(%target: !llvm.ptr) attributes {nvvm.kernel} {
      %thread = nvvm.read.ptx.sreg.tid.x : i32
      llvm.store %thread, %target : i32, !llvm.ptr
      llvm.return
    }
  }

  llvm.mlir.global private constant @name("fill\00")
  llvm.mlir.global constant @moeKernelCount(1 : i32) : i32
  llvm.mlir.global constant @moeSideStreamCount(0 : i32) : i32
  llvm.mlir.global constant @moeEventCount(0 : i32) : i32
  llvm.mlir.global constant @moeKernels() : !llvm.struct<(ptr, i32, i32)> {
    %name = llvm.mlir.addressof @name : !llvm.ptr
    %threads = llvm.mlir.constant(384 : i32) : i32
    %shared = llvm.mlir.constant(200000 : i32) : i32
    %0 = llvm.mlir.poison : !llvm.struct<(ptr, i32, i32)>
    %1 = llvm.insertvalue %name, %0[0] : !llvm.struct<(ptr, i32, i32)>
    %2 = llvm.insertvalue %threads, %1[1] : !llvm.struct<(ptr, i32, i32)>
    %3 = llvm.insertvalue %shared, %2[2] : !llvm.struct<(ptr, i32, i32)>
    llvm.return %3 : !llvm.struct<(ptr, i32, i32)>
  }
  llvm.mlir.global private constant @strides(dense<128> : tensor<1xi64>) : !llvm.array<1 x i64>
  llvm.mlir.global private constant @box(dense<[64, 8]> : tensor<2xi32>) : !llvm.array<2 x i32>

  llvm.func @moeGetMultiprocessors() -> i64
  llvm.func @moeEncodeTensorMap(!llvm.ptr, !llvm.ptr, i32, i32, !llvm.ptr, !llvm.ptr, !llvm.ptr)
  llvm.func @moeLaunch(i32, i64, !llvm.ptr)
  llvm.func @moeCopy(!llvm.ptr, !llvm.ptr, i64)

  llvm.func @moeLayerForward(%tokens: i64, %buffers: !llvm.ptr) {
    %kernel = llvm.mlir.constant(0 : i32) : i32
    %rank = llvm.mlir.constant(2 : i32) : i32
    %width = llvm.mlir.constant(64 : i64) : i64
    %x = llvm.load %buffers : !llvm.ptr -> !llvm.ptr
    %third = llvm.getelementptr %buffers[2] : (!llvm.ptr) -> !llvm.ptr, !llvm.ptr
    %y = llvm.load %third : !llvm.ptr -> !llvm.ptr

    %sizes = llvm.alloca %rank x i64 : (i32) -> !llvm.ptr
    %rows = llvm.getelementptr %sizes[1] : (!llvm.ptr) -> !llvm.ptr, i64
    llvm.store %width, %sizes : i64, !llvm.ptr
    llvm.store %tokens, %rows : i64, !llvm.ptr
    %map = llvm.alloca %width x i16 : (i64) -> !llvm.ptr
    %strides = llvm.mlir.addressof @strides : !llvm.ptr
    %box = llvm.mlir.addressof @box : !llvm.ptr
    %element = llvm.mlir.constant(2 : i32) : i32
    llvm.call @moeEncodeTensorMap(%map, %x, %element, %rank, %sizes, %strides, %box)
        : (!llvm.ptr, !llvm.ptr, i32, i32, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> ()

    %parameters = llvm.alloca %rank x !llvm.ptr : (i32) -> !llvm.ptr
    llvm.store %map, %parameters : !llvm.ptr, !llvm.ptr
    %all = llvm.call @moeGetMultiprocessors() : () -> i64
    %blocks = llvm.intr.smin(%all, %tokens) : (i64, i64) -> i64
    llvm.call @moeLaunch(%kernel, %blocks, %parameters) : (i32, i64, !llvm.ptr) -> ()
    llvm.call @moeCopy(%y, %x, %tokens) : (!llvm.ptr, !llvm.ptr, i64) -> ()
    llvm.return
  }

  llvm.func @moeLayerWorkspaceSize(%tokens: i64) -> i64 {
    %bytes = llvm.mlir.constant(0 : i64) : i64
    llvm.return %bytes : i64
  }

  // Only its signature matters.
  func.func @layer(%x: tensor<?x64xbf16>, %w: tensor<48xbf16>) -> tensor<?x64xbf16> {
    return %x : tensor<?x64xbf16>
  }
}
