// RUN: moe-opt %s --convert-moe-to-moe-gpu --moe-gpu-fuse --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not='= moe_gpu.'

!x = tensor<?x128xbf16>
!ids = tensor<?x2xi32>
!plan = !moe.plan<2 of 4>
!w = tensor<128x128xf8E4M3FN>
!s = tensor<1x1xf32>
!i = tensor<1xf32>

// CHECK-LABEL: func @tokens_are_quantised_once
// CHECK: %[[PLAN:.*]]:5 = moe_gpu.order
// CHECK: %[[TOKENS:.*]] = moe_gpu.encode <{{.*}}> %arg0 into
// CHECK: = moe_gpu.matmul %[[TOKENS]] gather %[[PLAN]]#1, %arg2
// CHECK: = moe_gpu.combine
// CHECK: = moe_gpu.matmul %[[TOKENS]], %arg4
func.func @tokens_are_quantised_once(%x: !x, %ids: !ids, %ws: tensor<4x128x128xf8E4M3FN>,
                                     %ss: tensor<4x1x1xf32>, %w: !w, %s: !s) -> (!x, !x) {
  %rows, %plan = moe.dispatch %x, %ids : !x, !ids -> !x, !plan
  %products = moe.expert_matmul %rows, %ws by %plan format <e4m3 block 128 x 128>
      scales(%ss : tensor<4x1x1xf32>) : !x, tensor<4x128x128xf8E4M3FN>, !plan -> !x
  %a = moe.combine %products by %plan : !x, !plan -> !x
  %b = moe.matmul %x, %w format <e4m3 block 128 x 128> scales(%s : !s) : !x, !w -> !x
  return %a, %b : !x, !x
}

// CHECK-LABEL: func @other_scales_give_other_rows
// CHECK: %[[OWN:.*]] = moe_gpu.encode <{{.*}} group = 128> %arg0 into
// CHECK: = moe_gpu.matmul %[[OWN]],
// CHECK: %[[STATIC:.*]] = moe_gpu.encode <{{.*}} group = 128> %arg0 by %arg3 into
// CHECK: = moe_gpu.matmul %[[STATIC]],
// CHECK: %[[POW2:.*]] = moe_gpu.encode <{{.*}} pow2 = true> %arg0 into
// CHECK: = moe_gpu.matmul %[[POW2]],
func.func @other_scales_give_other_rows(%x: !x, %w: !w, %s: !s, %i: !i) -> (!x, !x, !x) {
  %a = moe.matmul %x, %w format <e4m3 block 128 x 128> scales(%s : !s) : !x, !w -> !x
  %b = moe.matmul %x, %w format <e4m3 block 128 x 128> scales(%s : !s) input_scale(%i : !i) : !x, !w -> !x
  %c = moe.matmul %x, %w format <e4m3 block 128 x 128 pow2> scales(%s : !s) : !x, !w -> !x
  return %a, %b, %c : !x, !x, !x
}

// CHECK-LABEL: func @activation_and_quantisation
// CHECK: %[[ROWS:.*]] = moe_gpu.matmul stacked %arg0, %arg1 output_scale %arg4 into
// CHECK-SAME: row_encoding<element = bf16, width = 128, group = 128>{{.*}} -> tensor<?x256xf8E4M3FN>
// CHECK:   arith.mulf
// CHECK: = moe_gpu.matmul %[[ROWS]], %arg2 scales %arg3
func.func @activation_and_quantisation(%x: !x, %up: tensor<256x128xbf16>, %w: !w, %s: !s, %i: !i) -> !x {
  %both = moe.matmul %x, %up : !x, tensor<256x128xbf16> -> tensor<?x256xf32>
  %hidden = moe.activation stacked %both : tensor<?x256xf32> -> !x {
  ^bb0(%g: f32, %u: f32):
    %0 = arith.mulf %g, %u : f32
    moe.yield %0
  }
  %y = moe.matmul %hidden, %w format <e4m3 block 128 x 128> scales(%s : !s) input_scale(%i : !i)
      : !x, !w -> !x
  return %y : !x
}

// CHECK-LABEL: func @unquantised_rows_are_needed_too
// CHECK: %[[ROWS:.*]] = moe_gpu.matmul %arg0, %arg1 into {{.*}} -> tensor<?x128xbf16>
// CHECK: = moe_gpu.encode <{{.*}}> %[[ROWS]] into
// CHECK: = moe_gpu.matmul
func.func @unquantised_rows_are_needed_too(%x: !x, %up: tensor<128x128xbf16>, %w: !w, %s: !s) -> (!x, !x) {
  %hidden = moe.matmul %x, %up : !x, tensor<128x128xbf16> -> !x
  %y = moe.matmul %hidden, %w format <e4m3 block 128 x 128> scales(%s : !s) : !x, !w -> !x
  return %hidden, %y : !x, !x
}

// CHECK-LABEL: func @transposed_gate_and_up_cannot_pair
// CHECK: %[[BOTH:.*]] = moe_gpu.matmul %arg0, %arg1 into {{.*}}{transposed}
// CHECK: = moe_gpu.map stacked %[[BOTH]]
func.func @transposed_gate_and_up_cannot_pair(%x: !x, %w: tensor<128x256xbf16>) -> !x {
  %both = moe.matmul %x, %w transposed : !x, tensor<128x256xbf16> -> tensor<?x256xf32>
  %y = moe.activation stacked %both : tensor<?x256xf32> -> !x {
  ^bb0(%g: f32, %u: f32):
    %0 = arith.mulf %g, %u : f32
    moe.yield %0
  }
  return %y : !x
}

// CHECK-LABEL: func @transposed_and_ungated
// CHECK: = moe_gpu.matmul %arg0, %arg1 into {{.*}}{transposed}
// CHECK:   arith.negf
func.func @transposed_and_ungated(%x: !x, %w: tensor<128x128xbf16>) -> !x {
  %sums = moe.matmul %x, %w transposed : !x, tensor<128x128xbf16> -> tensor<?x128xf32>
  %y = moe.activation %sums : tensor<?x128xf32> -> !x {
  ^bb0(%a: f32):
    %0 = arith.negf %a : f32
    moe.yield %0
  }
  return %y : !x
}
