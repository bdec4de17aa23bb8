// RUN: moe-opt %s --moe-expand-math | FileCheck %s --implicit-check-not='math.{{exp|log|pow|tanh|sin|cos|clampf}}'
// RUN: moe-opt %s --moe-expand-math=keep-exp | FileCheck %s --check-prefix=KEEP
// RUN: moe-opt %s --pass-pipeline='builtin.module(gpu.module(moe-expand-math))' | FileCheck %s --check-prefix=NESTED

// CHECK-LABEL: func @exp
// CHECK: math.fma {{.*}} : vector<8xf32>
// KEEP-LABEL: func @exp
// KEEP-NEXT: %[[EXP:.*]] = math.exp %arg0
// KEEP-NEXT: return %[[EXP]]
// NESTED: math.exp
func.func @exp(%x: vector<8xf32>) -> vector<8xf32> {
  %0 = math.exp %x : vector<8xf32>
  return %0 : vector<8xf32>
}

// KEEP-LABEL: func @built_on_exp
// KEEP-NOT: math.expm1
// KEEP: math.exp %arg0
func.func @built_on_exp(%x: f32) -> f32 {
  %0 = math.expm1 %x : f32
  return %0 : f32
}

// CHECK-LABEL: func @native
// CHECK-NEXT: math.sqrt %arg0 : f64
// CHECK-NEXT: math.trunc
func.func @native(%x: f64) -> f64 {
  %0 = math.sqrt %x : f64
  %1 = math.trunc %0 : f64
  return %1 : f64
}

// CHECK-LABEL: func @cube
// CHECK: %[[SQUARE:.*]] = arith.mulf %arg0, %arg0
// CHECK: %[[CUBE:.*]] = arith.mulf %[[SQUARE]], %arg0
// CHECK: return %[[CUBE]]
func.func @cube(%x: f32) -> f32 {
  %three = arith.constant 3.0 : f32
  %0 = math.powf %x, %three : f32
  return %0 : f32
}

// CHECK-LABEL: func @narrow
// CHECK: arith.extf %arg0 : vector<4xbf16> to vector<4xf32>
// CHECK: arith.truncf %{{.*}} : vector<4xf32> to vector<4xbf16>
// CHECK: arith.truncf %{{.*}} : vector<4xf32> to vector<4xbf16>
func.func @narrow(%x: vector<4xbf16>) -> (vector<4xbf16>, vector<4xbf16>) {
  %sin, %cos = math.sincos %x : vector<4xbf16>
  return %sin, %cos : vector<4xbf16>, vector<4xbf16>
}

// CHECK-LABEL: func @clamp
// CHECK-NEXT: %[[RAISED:.*]] = arith.maximumf %arg0, %arg1
// CHECK-NEXT: arith.minimumf %[[RAISED]], %arg2
func.func @clamp(%x: f32, %low: f32, %high: f32) -> f32 {
  %0 = math.clampf %x to [%low, %high] : f32
  return %0 : f32
}

// NESTED-LABEL: gpu.module
// NESTED-NOT: math.tanh
gpu.module @kernels {
  func.func @tanh(%x: f32) -> f32 {
    %0 = math.tanh %x : f32
    return %0 : f32
  }
}
