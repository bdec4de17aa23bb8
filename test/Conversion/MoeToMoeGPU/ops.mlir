// RUN: moe-opt %s --convert-moe-to-moe-gpu --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func @experts
// CHECK-SAME: (%[[X:arg0]]: {{.*}}, %[[LOGITS:arg1]]: {{.*}}, %[[W:arg2]]:
// CHECK: %[[ROUTE:.*]]:2 = moe_gpu.route <score = sigmoid, groups = <keep 1 of 2 by top 2>> %[[LOGITS]] into
// CHECK: %[[PLAN:.*]]:5 = moe_gpu.order %[[ROUTE]]#0 into
// CHECK: %[[ROWS:.*]] = moe_gpu.copy %[[X]] gather %[[PLAN]]#1 into
// CHECK: %[[BOTH:.*]] = moe_gpu.matmul %[[ROWS]], %[[W]] by %[[PLAN]]#2 into
// CHECK: %[[HIDDEN:.*]] = moe_gpu.map interleaved %[[BOTH]] into
// CHECK:   arith.subf
// CHECK: %[[SUM:.*]] = moe_gpu.combine %[[HIDDEN]][%[[PLAN]]#0], %[[ROUTE]]#1 into
// CHECK:   %[[SCALE:.*]] = arith.constant 2.5
// CHECK:   arith.mulf %{{.*}}, %[[SCALE]]
// CHECK: return %[[SUM]], %[[PLAN]]#3
func.func @experts(%x: tensor<?x16xbf16>, %logits: tensor<?x4xf32>, %w: tensor<4x32x16xbf16>)
    -> (tensor<?x16xbf16>, tensor<4xi32>) {
  %ids, %weights = moe.route sigmoid %logits top 2 groups <keep 1 of 2 by top 2>
      : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  %rows, %plan = moe.dispatch %x, %ids
      : tensor<?x16xbf16>, tensor<?x2xi32> -> tensor<?x16xbf16>, !moe.plan<2 of 4>
  %both = moe.expert_matmul %rows, %w by %plan
      : tensor<?x16xbf16>, tensor<4x32x16xbf16>, !moe.plan<2 of 4> -> tensor<?x32xf32>
  %hidden = moe.activation interleaved %both : tensor<?x32xf32> -> tensor<?x16xbf16> {
  ^bb0(%gate: f32, %up: f32):
    %difference = arith.subf %gate, %up : f32
    moe.yield %difference
  }
  %sum = moe.combine %hidden, %weights by %plan scale 2.5
      : tensor<?x16xbf16>, tensor<?x2xf32>, !moe.plan<2 of 4> -> tensor<?x16xbf16>
  %counts = moe.expert_counts %plan : !moe.plan<2 of 4> -> tensor<4xi32>
  return %sum, %counts : tensor<?x16xbf16>, tensor<4xi32>
}

// -----

// CHECK-LABEL: func @pads_both_operands
// CHECK: %[[X:.*]] = moe_gpu.copy %arg0 into {{.*}} -> tensor<?x16xf16>
// CHECK: %[[W:.*]] = moe_gpu.copy %arg1 into {{.*}} -> tensor<5x16xf16>
// CHECK: moe_gpu.matmul %[[X]], %[[W]] into {{.*}} -> tensor<?x5xf16>
func.func @pads_both_operands(%x: tensor<?x9xf16>, %w: tensor<5x9xf16>) -> tensor<?x5xf16> {
  %y = moe.matmul %x, %w : tensor<?x9xf16>, tensor<5x9xf16> -> tensor<?x5xf16>
  return %y : tensor<?x5xf16>
}

// -----

func.func @f32(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>) -> tensor<?x8xf32> {
  // expected-error @below {{multiplies f32, but the GPU takes bf16 or f16}}
  %y = moe.matmul %x, %w : tensor<?x8xf32>, tensor<8x8xf32> -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// -----

func.func @too_many_experts(%logits: tensor<?x16385xf32>) -> tensor<?x1xi32> {
  // expected-error @below {{has 16385 experts, but the GPU takes at most 16384}}
  %ids, %weights = moe.route softmax %logits top 1
      : tensor<?x16385xf32> -> tensor<?x1xi32>, tensor<?x1xf32>
  return %ids : tensor<?x1xi32>
}
