// RUN: moe-opt %s --convert-moe-to-moe-gpu --moe-gpu-build-kernels --moe-gpu-outline-kernels | FileCheck %s --implicit-check-not=gpu.func

// CHECK: module attributes {gpu.container_module,
// CHECK: gpu.launch_func @kernels::@copy blocks
// CHECK: gpu.launch_func @kernels::@copy blocks
// CHECK: gpu.launch_func @kernels::@[[OTHER:copy_[0-9]+]] blocks
// CHECK: gpu.module @kernels
// CHECK:   gpu.func @copy({{.*}}memref<?x8xf16>{{.*}} kernel
// CHECK:   gpu.func @[[OTHER]]({{.*}}memref<?x8xf32>{{.*}} kernel
func.func @equal_kernels_appear_once(%a: memref<?x8xf16>, %b: memref<?x8xf16>,
                                     %c: memref<?x8xf32>, %d: memref<?x8xf32>) {
  moe_gpu.copy %a into %b : (memref<?x8xf16>, memref<?x8xf16>) -> ()
  moe_gpu.copy %b into %a : (memref<?x8xf16>, memref<?x8xf16>) -> ()
  moe_gpu.copy %c into %d : (memref<?x8xf32>, memref<?x8xf32>) -> ()
  return
}
