// RUN: moe-opt %s --moe-expand-tensor-math --convert-linalg-to-moe-gpu --canonicalize | FileCheck %s

// A softmax's four ops are one kernel, whose warps share each reduction.
// CHECK-LABEL: @softmax
// CHECK: moe_gpu.rowwise {{.*}} {shared_bytes = 128 : i32, threads = 256 : i32}
// CHECK: vector.load {{.*}} vector<8xf32>
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK: gpu.barrier
// CHECK: vector.store
// CHECK-NOT: moe_gpu.rowwise
!wide = tensor<?x2048xf32>
func.func @softmax(%x: !wide) -> !wide {
  %y = linalg.softmax dimension(1) ins(%x : !wide) outs(%x : !wide) -> !wide
  return %y : !wide
}

// A narrow row is one warp's work.
// CHECK-LABEL: @ids
// CHECK: moe_gpu.rowwise {{.*}} {threads = 32 : i32}
// CHECK: arith.muli {{.*}} : i32
// CHECK-NOT: moe_gpu.rowwise
func.func @ids(%ids: tensor<?x4xi32>) -> tensor<?x8xi32> {
  %squares = arith.muli %ids, %ids : tensor<?x4xi32>
  %both = tensor.concat dim(1) %ids, %squares : (tensor<?x4xi32>, tensor<?x4xi32>) -> tensor<?x8xi32>
  return %both : tensor<?x8xi32>
}
