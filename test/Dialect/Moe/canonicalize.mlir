// RUN: moe-opt %s --canonicalize | FileCheck %s

!column = tensor<?x1xf32>
!f32 = tensor<?x4xf32>
!bf16 = tensor<?x4xbf16>
!f16 = tensor<?x4xf16>
!matrix = tensor<4x4xbf16>
!plan = !moe.plan<4 of 8>

// CHECK-LABEL: func @groups
// CHECK-NEXT: moe.route softmax %arg0 top 1 :
// CHECK-NEXT: moe.route softmax %arg0 top 1 groups <keep 1 of 2 by top 1> :
func.func @groups(%x: !f32) -> (!column, !column) {
  %all:2 = moe.route softmax %x top 1 groups <keep 2 of 2 by top 1> : !f32 -> tensor<?x1xi32>, !column
  %some:2 = moe.route softmax %x top 1 groups <keep 1 of 2 by top 1> : !f32 -> tensor<?x1xi32>, !column
  return %all#1, %some#1 : !column, !column
}

//===----------------------------------------------------------------------===//
// Identities
//===----------------------------------------------------------------------===//

// CHECK-LABEL: func @identities
// CHECK-NEXT: return %arg0
func.func @identities(%x: !bf16) -> !bf16 {
  %0 = moe.activation %x : !bf16 -> !bf16 {
  ^bb0(%a: f32):
    moe.yield %a
  }
  %1 = moe.elementwise %0 : !bf16 -> !bf16 {
  ^bb0(%a: f32):
    moe.yield %a
  }
  return %1 : !bf16
}

// CHECK-LABEL: func @producers_round
// CHECK-NEXT: %[[A:.*]] = moe.matmul {{.*}} -> tensor<?x4xbf16>
// CHECK-NEXT: %[[B:.*]] = moe.expert_matmul %[[A]], {{.*}} -> tensor<?x4xbf16>
// CHECK-NEXT: %[[C:.*]] = moe.combine %[[B]], {{.*}} -> tensor<?x4xf16>
// CHECK-NEXT: return %[[C]]
func.func @producers_round(%x: !bf16, %w: !matrix, %experts: tensor<8x4x4xbf16>, %weights: !f32, %plan: !plan) -> !f16 {
  %0 = moe.matmul %x, %w : !bf16, !matrix -> !f32
  %1 = moe.activation %0 : !f32 -> !bf16 {
  ^bb0(%a: f32):
    moe.yield %a
  }
  %2 = moe.expert_matmul %1, %experts by %plan : !bf16, tensor<8x4x4xbf16>, !moe.plan<4 of 8> -> !f32
  %3 = moe.activation %2 : !f32 -> !bf16 {
  ^bb0(%a: f32):
    moe.yield %a
  }
  %4 = moe.combine %3, %weights by %plan : !bf16, !f32, !moe.plan<4 of 8> -> !f32
  %5 = moe.elementwise %4 : !f32 -> !f16 {
  ^bb0(%a: f32):
    moe.yield %a
  }
  return %5 : !f16
}

// CHECK-LABEL: func @another_user_needs_f32
// CHECK-NEXT: moe.matmul {{.*}} -> tensor<?x4xf32>
// CHECK-NEXT: moe.activation
func.func @another_user_needs_f32(%x: !bf16, %w: !matrix) -> (!f32, !bf16) {
  %0 = moe.matmul %x, %w : !bf16, !matrix -> !f32
  %1 = moe.activation %0 : !f32 -> !bf16 {
  ^bb0(%a: f32):
    moe.yield %a
  }
  return %0, %1 : !f32, !bf16
}

// CHECK-LABEL: func @rounding_stays
// CHECK-NEXT: moe.matmul {{.*}} -> tensor<?x4xbf16>
// CHECK-NEXT: moe.activation {{.*}} -> tensor<?x4xf32>
func.func @rounding_stays(%x: !bf16, %w: !matrix) -> !f32 {
  %0 = moe.matmul %x, %w : !bf16, !matrix -> !bf16
  %1 = moe.activation %0 : !bf16 -> !f32 {
  ^bb0(%a: f32):
    moe.yield %a
  }
  return %1 : !f32
}

// CHECK-LABEL: func @not_identities
// CHECK: moe.activation %arg0 {{.*}} -> tensor<?x4xbf16>
// CHECK: moe.activation stacked %arg0
// CHECK: moe.elementwise %arg1 {{.*}} -> tensor<?x4xf32>
// CHECK: math.exp
func.func @not_identities(%x: !f32, %column: !column) -> (!bf16, tensor<?x2xf32>, !f32, !f32) {
  %rounded = moe.activation %x : !f32 -> !bf16 {
  ^bb0(%a: f32):
    moe.yield %a
  }
  %gates = moe.activation stacked %x : !f32 -> tensor<?x2xf32> {
  ^bb0(%gate: f32, %up: f32):
    moe.yield %gate
  }
  %broadcast = moe.elementwise %column : !column -> !f32 {
  ^bb0(%a: f32):
    moe.yield %a
  }
  %mapped = moe.activation %x : !f32 -> !f32 {
  ^bb0(%a: f32):
    %b = math.exp %a : f32
    moe.yield %b
  }
  return %rounded, %gates, %broadcast, %mapped : !bf16, tensor<?x2xf32>, !f32, !f32
}

//===----------------------------------------------------------------------===//
// Spare inputs
//===----------------------------------------------------------------------===//

// CHECK-LABEL: func @ignored_and_repeated
// CHECK-NEXT: moe.elementwise %arg1, %arg2 :
// CHECK-NEXT: ^bb0(%[[Y:.*]]: f32, %[[Z:.*]]: f32):
// CHECK-NEXT: %[[DIFFERENCE:.*]] = arith.subf %[[Y]], %[[Z]]
// CHECK-NEXT: arith.divf %[[DIFFERENCE]], %[[Y]]
func.func @ignored_and_repeated(%x: !f32, %y: !f32, %z: !f32) -> !f32 {
  %0 = moe.elementwise %x, %y, %z, %y : !f32, !f32, !f32, !f32 -> !f32 {
  ^bb0(%a: f32, %b: f32, %c: f32, %d: f32):
    %difference = arith.subf %b, %c : f32
    %quotient = arith.divf %difference, %d : f32
    moe.yield %quotient
  }
  return %0 : !f32
}

// CHECK-LABEL: func @row_count_stays
// CHECK-NEXT: moe.elementwise %arg1, %arg2 :
func.func @row_count_stays(%x: !f32, %y: !f32, %vector: tensor<4xf32>) -> !f32 {
  %0 = moe.elementwise %x, %y, %vector : !f32, !f32, tensor<4xf32> -> !f32 {
  ^bb0(%a: f32, %b: f32, %c: f32):
    moe.yield %c
  }
  return %0 : !f32
}

//===----------------------------------------------------------------------===//
// Merging
//===----------------------------------------------------------------------===//

// CHECK-LABEL: func @merged
// CHECK-NEXT: moe.elementwise %arg2, %arg0, %arg1 {{.*}} -> tensor<?x4xbf16>
// CHECK-NEXT: ^bb0(%[[Z:.*]]: f32, %[[X:.*]]: f32, %[[Y:.*]]: f32):
// CHECK-NEXT: %[[QUOTIENT:.*]] = arith.divf %[[X]], %[[Y]]
// CHECK-NEXT: %[[DIFFERENCE:.*]] = arith.subf %[[QUOTIENT]], %[[Z]]
// CHECK-NEXT: moe.yield %[[DIFFERENCE]]
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @merged(%x: !bf16, %y: !column, %z: !f32) -> !bf16 {
  %0 = moe.elementwise %x, %y : !bf16, !column -> !f32 {
  ^bb0(%a: f32, %b: f32):
    %quotient = arith.divf %a, %b : f32
    moe.yield %quotient
  }
  %1 = moe.elementwise %0, %z : !f32, !f32 -> !bf16 {
  ^bb0(%a: f32, %b: f32):
    %difference = arith.subf %a, %b : f32
    moe.yield %difference
  }
  return %1 : !bf16
}

// The first producer rounds, the second has another user, and the third is a
// column.
// CHECK-LABEL: func @not_merged
// CHECK: %[[ROUNDED:.*]] = moe.elementwise %arg0
// CHECK: %[[SHARED:.*]] = moe.elementwise %arg0
// CHECK: %[[NARROW:.*]] = moe.elementwise %arg1, %arg2
// CHECK: moe.elementwise %[[ROUNDED]], %[[SHARED]], %[[NARROW]] :
func.func @not_merged(%x: !f32, %column: !column, %scalar: tensor<1xf32>) -> (!f32, !f32) {
  %rounded = moe.elementwise %x : !f32 -> !bf16 {
  ^bb0(%a: f32):
    %b = math.exp %a : f32
    moe.yield %b
  }
  %shared = moe.elementwise %x : !f32 -> !f32 {
  ^bb0(%a: f32):
    %b = math.tanh %a : f32
    moe.yield %b
  }
  %narrow = moe.elementwise %column, %scalar : !column, tensor<1xf32> -> !column {
  ^bb0(%a: f32, %b: f32):
    %c = arith.addf %a, %b : f32
    moe.yield %c
  }
  %0 = moe.elementwise %rounded, %shared, %narrow : !bf16, !f32, !column -> !f32 {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %d = math.fma %a, %b, %c : f32
    moe.yield %d
  }
  return %0, %shared : !f32, !f32
}

//===----------------------------------------------------------------------===//
// Folding in a body
//===----------------------------------------------------------------------===//

// CHECK-LABEL: func @constant_stays_inside
// CHECK-NEXT: moe.activation
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.constant 4.000000e+00
func.func @constant_stays_inside(%x: !f32) -> !f32 {
  %0 = moe.activation %x : !f32 -> !f32 {
  ^bb0(%a: f32):
    %two = arith.constant 2.0 : f32
    %four = arith.addf %two, %two : f32
    %b = arith.mulf %a, %four : f32
    moe.yield %b
  }
  return %0 : !f32
}
