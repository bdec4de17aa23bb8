// RUN: moe-opt %s --convert-moe-to-moe-gpu --moe-gpu-overlap-launches | FileCheck %s --implicit-check-not=prologue

!rows = memref<?x8xbf16>
!w = memref<8x8xbf16>
!positions = memref<?x8xi32>

// CHECK-LABEL: func @chain
func.func @chain(%x: !rows, %w: !w, %positions: !positions, %y: !rows, %n: index) {
  // The caller's last kernel may still be writing the weights.
  // CHECK: moe_gpu.matmul
  %a = memref.alloc(%n) : !rows
  moe_gpu.matmul %x, %w into %a : (!rows, !w, !rows) -> () { ^bb0(%s: f32): moe.yield %s }
  // CHECK: moe_gpu.matmul {{.*}} {prologue}
  %b = memref.alloc(%n) : !rows
  moe_gpu.matmul %a, %w into %b : (!rows, !w, !rows) -> () { ^bb0(%s: f32): moe.yield %s }
  // CHECK: moe_gpu.combine {{.*}} {prologue}
  moe_gpu.combine %b[%positions], %a into %y : (!rows, !positions, !rows, !rows) -> () {
  ^bb0(%s: f32):
    moe.yield %s
  }
  return
}

// CHECK-LABEL: func @weights_come_from_the_kernel_before
func.func @weights_come_from_the_kernel_before(%x: !rows, %w: !w, %positions: !positions,
                                               %y: !rows, %n: index) {
  %a = memref.alloc(%n) : !rows
  moe_gpu.matmul %x, %w into %a : (!rows, !w, !rows) -> () { ^bb0(%s: f32): moe.yield %s }
  moe_gpu.combine %x[%positions], %a into %y : (!rows, !positions, !rows, !rows) -> () {
  ^bb0(%s: f32):
    moe.yield %s
  }
  %padded = memref.alloc() : !w
  moe_gpu.copy %w into %padded : (!w, !w) -> ()
  moe_gpu.matmul %x, %padded into %a : (!rows, !w, !rows) -> () { ^bb0(%s: f32): moe.yield %s }
  return
}

!quantized = memref<?x256xf8E4M3FN>
!e4m3 = memref<8x16xf8E4M3FN>
!scales = memref<1x1xf32>

// CHECK-LABEL: func @after_quantizing
func.func @after_quantizing(%x: !rows, %w: !e4m3, %scales: !scales, %y: !rows, %n: index) {
  %a = memref.alloc(%n) : !quantized
  moe_gpu.encode <element = bf16, width = 8, group = 128> %x into %a : (!rows, !quantized) -> ()
  // CHECK: moe_gpu.matmul {{.*}}, prologue}
  moe_gpu.matmul %a, %w scales %scales into %y {format = #moe.format<e4m3 block 128 x 128>}
      : (!quantized, !e4m3, !scales, !rows) -> () { ^bb0(%s: f32): moe.yield %s }
  return
}
