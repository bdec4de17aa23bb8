// RUN: moe-opt %s --convert-fast-math-to-nvvm | FileCheck %s

gpu.module @kernels {
  // CHECK-LABEL: func @approximated
  // CHECK: %[[LOG2E:.*]] = arith.constant 1.44269502
  // CHECK: %[[POWER:.*]] = arith.mulf %arg0, %[[LOG2E]]
  // CHECK: "llvm.nvvm.ex2.approx.ftz"(%[[POWER]])
  // CHECK-COUNT-2: "llvm.nvvm.div.approx.ftz.f"
  // CHECK: vector.from_elements
  func.func @approximated(%x: f32, %v: vector<2xf32>) -> (f32, vector<2xf32>) {
    %0 = math.exp %x : f32
    %1 = arith.divf %v, %v fastmath<arcp> : vector<2xf32>
    return %0, %1 : f32, vector<2xf32>
  }

  // CHECK-LABEL: func @exact
  // CHECK-NEXT: arith.divf
  // CHECK-NEXT: arith.divf
  // CHECK-NEXT: math.exp
  func.func @exact(%x: f32, %wide: f64) -> (f32, f64) {
    %0 = arith.divf %x, %x : f32
    %1 = arith.divf %wide, %wide fastmath<arcp> : f64
    %2 = math.exp %1 : f64
    return %0, %2 : f32, f64
  }
}
