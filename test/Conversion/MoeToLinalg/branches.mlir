// RUN: moe-opt %s --convert-moe-to-linalg | FileCheck %s --implicit-check-not=moe.

// A plan becomes five values, also along a host's branches.
// CHECK-LABEL: func @branches
// CHECK: cf.cond_br
// CHECK: ^bb1(%{{[^%]*}}%{{[^%]*}}%{{[^%]*}}%{{[^%]*}}%{{[^%]*}}):
func.func @branches(%x: tensor<?x8xf32>, %a: tensor<?x2xi32>, %b: tensor<?x2xi32>, %first: i1) -> tensor<4xi32> {
  %rows_a, %plan_a = moe.dispatch %x, %a : tensor<?x8xf32>, tensor<?x2xi32> -> tensor<?x8xf32>, !moe.plan<2 of 4>
  %rows_b, %plan_b = moe.dispatch %x, %b : tensor<?x8xf32>, tensor<?x2xi32> -> tensor<?x8xf32>, !moe.plan<2 of 4>
  cf.cond_br %first, ^count(%plan_a : !moe.plan<2 of 4>), ^count(%plan_b : !moe.plan<2 of 4>)
^count(%plan: !moe.plan<2 of 4>):
  %counts = moe.expert_counts %plan : !moe.plan<2 of 4> -> tensor<4xi32>
  return %counts : tensor<4xi32>
}
