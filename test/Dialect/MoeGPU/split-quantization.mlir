// RUN: moe-opt %s --convert-moe-to-moe-gpu --moe-gpu-select-schedules --mlir-print-local-scope | FileCheck %s

!x = memref<?x64xbf16>
!w = memref<256x64xbf16>
!scale = memref<1xf32>
!rows = memref<?x256xf8E4M3FN>
#encoding = #moe_gpu.row_encoding<element = bf16, width = 128, group = 128>

// Two slabs of 128 gate and up rows make 128 columns, which is a whole line.
// CHECK-LABEL: func @wide_tiles
// CHECK-NEXT: moe_gpu.matmul {{.*}} output_scale %arg2 into %arg3 {encoding =
// CHECK-NOT: moe_gpu.encode
func.func @wide_tiles(%x: !x, %w: !w, %scale: !scale, %y: !rows) {
  moe_gpu.matmul stacked %x, %w output_scale %scale into %y {encoding = #encoding,
      schedule = #moe_gpu.schedule<rows = 16, step = 16, slab = 128, depth = 64, stages = 2, consumers = 2>}
      : (!x, !w, !scale, !rows) -> () { ^bb0(%g: f32, %u: f32): moe.yield %g }
  return
}

// Few tokens get narrow tiles.
// CHECK-LABEL: func @narrow_tiles
// CHECK: %[[PLAIN:.*]] = memref.alloc({{.*}}) : memref<?x128xbf16>
// CHECK-NEXT: moe_gpu.matmul stacked %arg0, %arg1 into %[[PLAIN]] {schedule =
// CHECK: moe_gpu.encode <element = bf16, width = 128, group = 128> %[[PLAIN]] by %arg2 into %arg3
func.func @narrow_tiles(%x: !x, %w: !w, %scale: !scale, %y: !rows) {
  moe_gpu.matmul stacked %x, %w output_scale %scale into %y {encoding = #encoding}
      : (!x, !w, !scale, !rows) -> () { ^bb0(%g: f32, %u: f32): moe.yield %g }
  return
}
