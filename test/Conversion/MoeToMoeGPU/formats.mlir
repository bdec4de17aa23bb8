// RUN: moe-opt %s --convert-moe-to-moe-gpu --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=moe_gpu.copy --implicit-check-not=moe_gpu.encode

!x = tensor<?x160xbf16>
!y = tensor<?x16xbf16>

// A quantised row has 160 values in two lines, and then a line of scales.
// CHECK-LABEL: func @e4m3
// CHECK: %[[ROWS:.*]] = moe_gpu.encode <element = bf16, width = 160, group = 64, pow2 = true> %arg0 into
// CHECK-SAME: -> tensor<?x384xf8E4M3FN>
// CHECK: moe_gpu.matmul %[[ROWS]], %arg1 scales %arg2 into {{.*}}<e4m3 block 8 x 64 pow2>
func.func @e4m3(%x: !x, %w: tensor<16x160xf8E4M3FN>, %s: tensor<2x3xf32>) -> !y {
  %y = moe.matmul %x, %w format <e4m3 block 8 x 64 pow2> scales(%s : tensor<2x3xf32>)
      : !x, tensor<16x160xf8E4M3FN> -> !y
  return %y : !y
}

// A block that is all of K grows to a power of two, and the weights to whole vectors.
// CHECK-LABEL: func @per_tensor
// CHECK: %[[W:.*]] = moe_gpu.copy %arg1 into {{.*}} -> tensor<16x32xf8E4M3FN>
// CHECK: %[[ROWS:.*]] = moe_gpu.encode <element = bf16, width = 24, group = 128> %arg0 by %arg3 into
// CHECK: moe_gpu.matmul %[[ROWS]], %[[W]] scales %arg2 into {{.*}}<e4m3 block 16 x 256>
func.func @per_tensor(%x: tensor<?x24xbf16>, %w: tensor<16x24xf8E4M3FN>, %s: tensor<1x1xf32>,
                      %i: tensor<1xf32>) -> !y {
  %y = moe.matmul %x, %w format <e4m3 block 16 x 24> scales(%s : tensor<1x1xf32>)
      input_scale(%i : tensor<1xf32>) : tensor<?x24xbf16>, tensor<16x24xf8E4M3FN> -> !y
  return %y : !y
}

// The weights and their scales stay as they are, and the input is shuffled to suit them.
// CHECK-LABEL: func @mxfp4
// CHECK-NOT: moe_gpu.copy
// CHECK: %[[X:.*]] = moe_gpu.encode <{{.*}} shuffled = true> %arg0
// CHECK: moe_gpu.matmul %[[X]], %arg1 scales %arg2 bias %arg3 into {{.*}}<e2m1 block 1 x 32>
func.func @mxfp4(%x: !x, %w: tensor<16x80xi8>, %s: tensor<16x5xf8E8M0FNU>, %b: tensor<16xbf16>) -> !y {
  %y = moe.matmul %x, %w format <e2m1 block 1 x 32> scales(%s : tensor<16x5xf8E8M0FNU>)
      bias(%b : tensor<16xbf16>) : !x, tensor<16x80xi8> -> !y
  return %y : !y
}

// The rows of transposed weights run along N, so that is what is padded.
// CHECK-LABEL: func @transposed
// CHECK: %[[W:.*]] = moe_gpu.copy %arg1 into {{.*}} -> tensor<160x16xbf16>
// CHECK: moe_gpu.matmul %arg0, %[[W]] into {{.*}}{transposed} {{.*}} -> tensor<?x9xbf16>
func.func @transposed(%x: !x, %w: tensor<160x9xbf16>) -> tensor<?x9xbf16> {
  %y = moe.matmul %x, %w transposed : !x, tensor<160x9xbf16> -> tensor<?x9xbf16>
  return %y : tensor<?x9xbf16>
}
