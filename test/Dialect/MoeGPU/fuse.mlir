// RUN: moe-opt %s --convert-moe-to-moe-gpu --moe-gpu-fuse | FileCheck %s --implicit-check-not='= moe_gpu.'

!x = tensor<?x16xbf16>
!sums = tensor<?x16xf32>
!ids = tensor<?x2xi32>
!weights = tensor<?x2xf32>
!plan = !moe.plan<2 of 4>

// CHECK-LABEL: func @route_and_gather
// CHECK: %[[PLAN:.*]]:7 = moe_gpu.route_and_order <score = softmax> %arg1 into
// CHECK: moe_gpu.matmul %arg0 gather %[[PLAN]]#3, %arg2 by %[[PLAN]]#4 into
// CHECK: moe_gpu.combine %{{.*}}[%[[PLAN]]#2], %[[PLAN]]#1 into
func.func @route_and_gather(%x: !x, %logits: tensor<?x4xf32>, %w: tensor<4x16x16xbf16>) -> !x {
  %ids, %weights = moe.route softmax %logits top 2 : tensor<?x4xf32> -> !ids, !weights
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %products = moe.expert_matmul %rows, %w by %plan : !x, tensor<4x16x16xbf16>, !plan -> !x
  %y = moe.combine %products, %weights by %plan : !x, !weights, !plan -> !x
  return %y : !x
}

// CHECK-LABEL: func @routing_needed_earlier
// CHECK: moe_gpu.route <
// CHECK: moe_gpu.map
// CHECK: moe_gpu.order
// CHECK: moe_gpu.copy
// CHECK: moe_gpu.combine
func.func @routing_needed_earlier(%x: !x, %logits: tensor<?x4xf32>) -> !x {
  %ids, %weights = moe.route softmax %logits top 2 : tensor<?x4xf32> -> !ids, !weights
  %negated = moe.activation %weights : !weights -> !weights {
  ^bb0(%a: f32):
    %0 = arith.negf %a : f32
    moe.yield %0
  }
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %y = moe.combine %rows, %negated by %plan : !x, !weights, !plan -> !x
  return %y : !x
}

// CHECK-LABEL: func @gather_needs_padding
// CHECK: moe_gpu.order
// CHECK: moe_gpu.copy %arg0 gather
// CHECK: %[[ROWS:.*]] = moe_gpu.copy {{.*}} -> tensor<?x16xbf16>
// CHECK: %[[W:.*]] = moe_gpu.copy %arg3
// CHECK: moe_gpu.matmul %[[ROWS]], %[[W]] by
// CHECK: moe_gpu.combine
func.func @gather_needs_padding(%x: tensor<?x9xbf16>, %ids: !ids, %weights: !weights,
                                %w: tensor<4x16x9xbf16>) -> !x {
  %rows, %plan = moe.dispatch %x, %ids : tensor<?x9xbf16>, !ids -> tensor<?x9xbf16>, !plan
  %products = moe.expert_matmul %rows, %w by %plan
      : tensor<?x9xbf16>, tensor<4x16x9xbf16>, !plan -> !x
  %y = moe.combine %products, %weights by %plan : !x, !weights, !plan -> !x
  return %y : !x
}

// CHECK-LABEL: func @activation_still_rounds
// CHECK: moe_gpu.matmul stacked %arg0, %arg1 into {{.*}} -> tensor<?x8xbf16>
// CHECK: ^bb0(%[[GATE:.*]]: f32, %[[UP:.*]]: f32):
// CHECK:   %[[SHORT_GATE:.*]] = arith.truncf %[[GATE]] : f32 to bf16
// CHECK:   %[[A:.*]] = arith.extf %[[SHORT_GATE]]
// CHECK:   %[[SHORT_UP:.*]] = arith.truncf %[[UP]] : f32 to bf16
// CHECK:   %[[B:.*]] = arith.extf %[[SHORT_UP]]
// CHECK:   arith.subf %[[A]], %[[B]]
func.func @activation_still_rounds(%x: !x, %w: tensor<16x16xbf16>) -> tensor<?x8xbf16> {
  %both = moe.matmul %x, %w : !x, tensor<16x16xbf16> -> !x
  %y = moe.activation stacked %both : !x -> tensor<?x8xbf16> {
  ^bb0(%gate: f32, %up: f32):
    %0 = arith.subf %gate, %up : f32
    moe.yield %0
  }
  return %y : tensor<?x8xbf16>
}

// CHECK-LABEL: func @gated_width_splits_a_fragment
// CHECK: moe_gpu.matmul %arg0
// CHECK: moe_gpu.map stacked
func.func @gated_width_splits_a_fragment(%x: !x, %w: tensor<24x16xbf16>) -> tensor<?x12xbf16> {
  %both = moe.matmul %x, %w : !x, tensor<24x16xbf16> -> tensor<?x24xf32>
  %y = moe.activation stacked %both : tensor<?x24xf32> -> tensor<?x12xbf16> {
  ^bb0(%gate: f32, %up: f32):
    moe.yield %up
  }
  return %y : tensor<?x12xbf16>
}

// CHECK-LABEL: func @product_has_another_use
// CHECK: %[[BOTH:.*]]:2 = moe_gpu.matmul %arg0, %arg1 into %{{.*}}, %{{.*}} :
// CHECK: return %[[BOTH]]#0, %[[BOTH]]#1
func.func @product_has_another_use(%x: !x, %w: tensor<16x16xbf16>) -> (!x, !sums) {
  %sums = moe.matmul %x, %w : !x, tensor<16x16xbf16> -> !sums
  %y = moe.activation %sums : !sums -> !x {
  ^bb0(%a: f32):
    moe.yield %a
  }
  return %y, %sums : !x, !sums
}

// The first map runs once for the gate and once for the up, and still rounds.
// CHECK-LABEL: func @map_into_gated_map
// CHECK: moe_gpu.map stacked %arg0 into
// CHECK: ^bb0(%[[GATE:.*]]: f32, %[[UP:.*]]: f32):
// CHECK:   arith.negf %[[GATE]]
// CHECK:   arith.truncf
// CHECK:   %[[A:.*]] = arith.extf
// CHECK:   arith.negf %[[UP]]
// CHECK:   arith.truncf
// CHECK:   %[[B:.*]] = arith.extf
// CHECK:   arith.subf %[[A]], %[[B]]
func.func @map_into_gated_map(%x: !sums) -> tensor<?x8xbf16> {
  %negated = moe.activation %x : !sums -> !x {
  ^bb0(%a: f32):
    %0 = arith.negf %a : f32
    moe.yield %0
  }
  %y = moe.activation stacked %negated : !x -> tensor<?x8xbf16> {
  ^bb0(%gate: f32, %up: f32):
    %0 = arith.subf %gate, %up : f32
    moe.yield %0
  }
  return %y : tensor<?x8xbf16>
}

// CHECK-LABEL: func @shorter_matmul_takes_the_sum
// CHECK: %[[LONG:.*]] = moe_gpu.matmul %arg1, %arg3 into
// CHECK: moe_gpu.matmul %arg0, %arg2 with %[[LONG]] into
// CHECK: ^bb0(%[[SUM:.*]]: f32, %[[OTHER:.*]]: f32):
// CHECK:   arith.subf %[[SUM]], %[[OTHER]]
func.func @shorter_matmul_takes_the_sum(%x: !x, %wide: tensor<?x64xbf16>,
                                        %w: tensor<16x16xbf16>, %v: tensor<16x64xbf16>) -> !x {
  %short = moe.matmul %x, %w : !x, tensor<16x16xbf16> -> !sums
  %long = moe.matmul %wide, %v : tensor<?x64xbf16>, tensor<16x64xbf16> -> !sums
  %y = moe.elementwise %short, %long : !sums, !sums -> !x {
  ^bb0(%a: f32, %b: f32):
    %0 = arith.subf %a, %b : f32
    moe.yield %0
  }
  return %y : !x
}

// CHECK-LABEL: func @combine_keeps_the_operand_order
// CHECK: moe_gpu.order
// CHECK: moe_gpu.copy
// CHECK: moe_gpu.combine {{.*}} with %arg0 into
// CHECK: ^bb0(%[[SUM:.*]]: f32, %[[X:.*]]: f32):
// CHECK:   %[[SCALED:.*]] = arith.mulf %[[SUM]]
// CHECK:   arith.subf %[[X]], %[[SCALED]]
func.func @combine_keeps_the_operand_order(%x: !x, %ids: !ids, %weights: !weights) -> !x {
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %sums = moe.combine %rows, %weights by %plan scale 2.0 : !x, !weights, !plan -> !sums
  %y = moe.elementwise %x, %sums : !x, !sums -> !x {
  ^bb0(%a: f32, %b: f32):
    %0 = arith.subf %a, %b : f32
    moe.yield %0
  }
  return %y : !x
}

// CHECK-LABEL: func @sum_has_another_use
// CHECK: moe_gpu.order
// CHECK: moe_gpu.copy
// CHECK: moe_gpu.combine
// CHECK: moe_gpu.map
func.func @sum_has_another_use(%x: !x, %ids: !ids, %weights: !weights) -> (!x, !sums) {
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %sums = moe.combine %rows, %weights by %plan : !x, !weights, !plan -> !sums
  %y = moe.activation %sums : !sums -> !x {
  ^bb0(%a: f32):
    moe.yield %a
  }
  return %y, %sums : !x, !sums
}
