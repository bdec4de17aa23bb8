// A padded column of gate / up is NaN, and NaN times the down projection's zeros is NaN.
// So padded columns are set to zero, unless the activation is zero there anyway.
// RUN: moe-opt %s --moe-shard=tp=3 --split-input-file | FileCheck %s
// RUN: moe-opt %s --moe-shard=tp=2 --split-input-file | FileCheck %s --check-prefix=EVEN --implicit-check-not=select

!x = tensor<?x8xf32>
!hidden = tensor<?x4xf32>

// CHECK-LABEL: @dense
// CHECK: arith.select
// CHECK: moe.all_reduce
// EVEN-COUNT-2: moe.all_reduce
func.func @dense(%x: !x, %up: tensor<8x8xf32>, %down: tensor<8x4xf32>) -> !x {
  %sums = moe.matmul %x, %up : !x, tensor<8x8xf32> -> !x
  %hidden = moe.activation stacked %sums : !x -> !hidden {
  ^bb0(%a: f32, %b: f32):
    %quotient = arith.divf %a, %b : f32
    moe.yield %quotient
  }
  %y = moe.matmul %hidden, %down : !hidden, tensor<8x4xf32> -> !x
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
!w = tensor<4x8x8xf32>
!plan = !moe.plan<2 of 4>
// CHECK-LABEL: @routed
// CHECK: arith.select
// CHECK: moe.expert_matmul
func.func @routed(%x: !x, %ids: tensor<?x2xi32>, %up: !w, %down: !w) -> !x {
  %rows, %plan = moe.dispatch %x, %ids : !x, tensor<?x2xi32> -> !x, !plan
  %sums = moe.expert_matmul %rows, %up by %plan : !x, !w, !plan -> !x
  %hidden = moe.activation %sums : !x -> !x {
  ^bb0(%a: f32):
    %sine = math.sin %a : f32
    %sinc = arith.divf %sine, %a : f32
    moe.yield %sinc
  }
  %products = moe.expert_matmul %hidden, %down by %plan : !x, !w, !plan -> !x
  %y = moe.combine %products by %plan : !x, !plan -> !x
  return %y : !x
}
