// RUN: moe-opt %s --moe-expand-tensor-math --moe-raise-elementwise | FileCheck %s

// The body keeps the roundings of the ops that it stands for.
// CHECK-LABEL: @chain
// CHECK-NEXT: moe.elementwise
// CHECK: math.exp {{.*}} : bf16
// CHECK: arith.addf {{.*}} : bf16
// CHECK-NOT: linalg
!rows = tensor<?x8xbf16>
func.func @chain(%x: !rows, %y: !rows) -> !rows {
  %exp = math.exp %x : !rows
  %sum = arith.addf %exp, %y : !rows
  return %sum : !rows
}

// CHECK-LABEL: @halves
// CHECK-NEXT: moe.activation stacked %arg0
func.func @halves(%both: tensor<?x16xbf16>) -> !rows {
  %c0 = arith.constant 0 : index
  %count = tensor.dim %both, %c0 : tensor<?x16xbf16>
  %gate = tensor.extract_slice %both[0, 0] [%count, 8] [1, 1] : tensor<?x16xbf16> to !rows
  %up = tensor.extract_slice %both[0, 8] [%count, 8] [1, 1] : tensor<?x16xbf16> to !rows
  %tanh = math.tanh %gate : !rows
  %product = arith.mulf %tanh, %up : !rows
  return %product : !rows
}

// CHECK-LABEL: @integers
// CHECK: linalg.generic
func.func @integers(%ids: tensor<?x4xi32>) -> tensor<?x4xi32> {
  %twice = arith.addi %ids, %ids : tensor<?x4xi32>
  return %twice : tensor<?x4xi32>
}
