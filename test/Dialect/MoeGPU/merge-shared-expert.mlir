// RUN: moe-opt %s --convert-moe-to-moe-gpu --moe-gpu-fuse --moe-gpu-merge-shared-expert --cse \
// RUN:   | FileCheck %s --implicit-check-not='shared %' --implicit-check-not='{shared}'

!x = tensor<?x32xbf16>
!ids = tensor<?x2xi32>
!plan = !moe.plan<2 of 4>
!experts = tensor<4x32x32xbf16>
!w = tensor<32x32xbf16>

// Each token gets a third row, and the shared result is the first of the rows.
// CHECK-LABEL: func @chain
// CHECK: %[[PLAN:.*]]:5 = moe_gpu.order {{.*}} {shared}
// CHECK: %[[HIDDEN:.*]] = moe_gpu.matmul %arg0 gather %[[PLAN]]#1, %arg2 by %[[PLAN]]#2 shared %arg4 into
// CHECK: %[[ROWS:.*]] = moe_gpu.matmul %[[HIDDEN]], %arg3 by %[[PLAN]]#2 shared %arg5 into
// CHECK: %[[SHARED:.*]] = tensor.extract_slice %[[ROWS]][0, 0] [%{{.*}}, 32] [1, 1]
// CHECK: %[[ROUTED:.*]] = moe_gpu.combine %[[ROWS]][%[[PLAN]]#0]
// CHECK-NOT: moe_gpu.matmul
// CHECK: return %[[ROUTED]], %[[SHARED]]
func.func @chain(%x: !x, %ids: !ids, %ups: !experts, %downs: !experts, %up: !w, %down: !w) -> (!x, !x) {
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %0 = moe.expert_matmul %rows, %ups by %plan : !x, !experts, !plan -> !x
  %1 = moe.expert_matmul %0, %downs by %plan : !x, !experts, !plan -> !x
  %routed = moe.combine %1 by %plan : !x, !plan -> !x
  %2 = moe.matmul %x, %up : !x, !w -> !x
  %shared = moe.matmul %2, %down : !x, !w -> !x
  return %routed, %shared : !x, !x
}

// CHECK-LABEL: func @with_scales
// CHECK: moe_gpu.order {{.*}} {shared}
// CHECK: moe_gpu.matmul {{.*}} scales %arg3 shared %arg4 shared_scales %arg5 into
// CHECK-NOT: moe_gpu.matmul
func.func @with_scales(%x: !x, %ids: !ids, %ws: tensor<4x32x32xf8E4M3FN>, %ss: tensor<4x1x1xf32>,
                       %w: tensor<32x32xf8E4M3FN>, %s: tensor<1x1xf32>) -> (!x, !x) {
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %0 = moe.expert_matmul %rows, %ws by %plan format <e4m3 block 32 x 32> scales(%ss : tensor<4x1x1xf32>)
      : !x, tensor<4x32x32xf8E4M3FN>, !plan -> !x
  %routed = moe.combine %0 by %plan : !x, !plan -> !x
  %shared = moe.matmul %x, %w format <e4m3 block 32 x 32> scales(%s : tensor<1x1xf32>)
      : !x, tensor<32x32xf8E4M3FN> -> !x
  return %routed, %shared : !x, !x
}

// In all that follow, the dense matmuls stay.

// CHECK-LABEL: func @other_width
func.func @other_width(%x: !x, %ids: !ids, %ws: !experts, %w: tensor<64x32xbf16>)
    -> (!x, tensor<?x64xbf16>) {
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %0 = moe.expert_matmul %rows, %ws by %plan : !x, !experts, !plan -> !x
  %routed = moe.combine %0 by %plan : !x, !plan -> !x
  %shared = moe.matmul %x, %w : !x, tensor<64x32xbf16> -> tensor<?x64xbf16>
  return %routed, %shared : !x, tensor<?x64xbf16>
}

// CHECK-LABEL: func @other_rounding
func.func @other_rounding(%x: !x, %ids: !ids, %ws: !experts, %w: !w)
    -> (!x, tensor<?x32xf32>) {
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %0 = moe.expert_matmul %rows, %ws by %plan : !x, !experts, !plan -> !x
  %routed = moe.combine %0 by %plan : !x, !plan -> !x
  %shared = moe.matmul %x, %w : !x, !w -> tensor<?x32xf32>
  return %routed, %shared : !x, tensor<?x32xf32>
}

// CHECK-LABEL: func @other_layout
func.func @other_layout(%x: !x, %ids: !ids, %ws: !experts, %w: !w)
    -> (!x, !x) {
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %0 = moe.expert_matmul %rows, %ws by %plan : !x, !experts, !plan -> !x
  %routed = moe.combine %0 by %plan : !x, !plan -> !x
  %shared = moe.matmul %x, %w transposed : !x, !w -> !x
  return %routed, %shared : !x, !x
}

// CHECK-LABEL: func @other_activation
func.func @other_activation(%x: !x, %ids: !ids, %ws: !experts, %w: !w)
    -> (!x, !x) {
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %0 = moe.expert_matmul %rows, %ws by %plan : !x, !experts, !plan -> !x
  %routed = moe.combine %0 by %plan : !x, !plan -> !x
  %1 = moe.matmul %x, %w : !x, !w -> !x
  %shared = moe.activation %1 : !x -> !x {
  ^bb0(%a: f32):
    %2 = arith.negf %a : f32
    moe.yield %2
  }
  return %routed, %shared : !x, !x
}

// CHECK-LABEL: func @other_tokens
func.func @other_tokens(%x: !x, %ids: !ids, %ws: !experts, %w: !w, %y: !x)
    -> (!x, !x) {
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %0 = moe.expert_matmul %rows, %ws by %plan : !x, !experts, !plan -> !x
  %routed = moe.combine %0 by %plan : !x, !plan -> !x
  %shared = moe.matmul %y, %w : !x, !w -> !x
  return %routed, %shared : !x, !x
}

// CHECK-LABEL: func @bias
func.func @bias(%x: !x, %ids: !ids, %ws: !experts, %w: !w, %b: tensor<32xf32>)
    -> (!x, !x) {
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %0 = moe.expert_matmul %rows, %ws by %plan : !x, !experts, !plan -> !x
  %routed = moe.combine %0 by %plan : !x, !plan -> !x
  %shared = moe.matmul %x, %w bias(%b : tensor<32xf32>) : !x, !w -> !x
  return %routed, %shared : !x, !x
}

// CHECK-LABEL: func @shorter_chain
func.func @shorter_chain(%x: !x, %ids: !ids, %ws: !experts, %w: !w)
    -> (!x, !x) {
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %1 = moe.expert_matmul %rows, %ws by %plan : !x, !experts, !plan -> !x
  %0 = moe.expert_matmul %1, %ws by %plan : !x, !experts, !plan -> !x
  %routed = moe.combine %0 by %plan : !x, !plan -> !x
  %shared = moe.matmul %x, %w : !x, !w -> !x
  return %routed, %shared : !x, !x
}

// CHECK-LABEL: func @weighted_rows
func.func @weighted_rows(%x: !x, %ids: !ids, %ws: !experts, %w: !w, %p: tensor<?x2xf32>)
    -> (!x, !x) {
  %rows, %plan = moe.dispatch %x, %ids weights(%p : tensor<?x2xf32>) : !x, !ids -> !x, !plan
  %0 = moe.expert_matmul %rows, %ws by %plan : !x, !experts, !plan -> !x
  %routed = moe.combine %0 by %plan : !x, !plan -> !x
  %shared = moe.matmul %x, %w : !x, !w -> !x
  return %routed, %shared : !x, !x
}

// CHECK-LABEL: func @needed_earlier
func.func @needed_earlier(%x: !x, %ids: !ids, %ws: !experts, %w: !w)
    -> (!x, !x) {
  %shared = moe.matmul %x, %w : !x, !w -> !x
  %both = moe.elementwise %shared, %x : !x, !x -> !x {
  ^bb0(%a: f32, %b: f32):
    %1 = arith.addf %a, %b : f32
    moe.yield %1
  }
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %0 = moe.expert_matmul %rows, %ws by %plan : !x, !experts, !plan -> !x
  %routed = moe.combine %0 by %plan : !x, !plan -> !x
  return %routed, %both : !x, !x
}

// CHECK-LABEL: func @plan_serves_more
func.func @plan_serves_more(%x: !x, %ids: !ids, %ws: !experts, %w: !w)
    -> (!x, !x, !x) {
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %0 = moe.expert_matmul %rows, %ws by %plan : !x, !experts, !plan -> !x
  %routed = moe.combine %0 by %plan : !x, !plan -> !x
  %sum = moe.combine %rows by %plan : !x, !plan -> !x
  %shared = moe.matmul %x, %w : !x, !w -> !x
  return %routed, %sum, %shared : !x, !x, !x
}
