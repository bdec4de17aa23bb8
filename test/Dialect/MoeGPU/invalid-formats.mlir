// RUN: moe-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{encodes 'f32', not bf16 or f16}}
#encoding = #moe_gpu.row_encoding<element = f32, width = 8, group = 128>

// -----

// expected-error @below {{the width is 12, but must be a multiple of 8}}
#encoding = #moe_gpu.row_encoding<element = f16, width = 12, group = 128>

// -----

// expected-error @below {{a group has 96 values, not 32, 64 or 128}}
#encoding = #moe_gpu.row_encoding<element = f16, width = 8, group = 96>

// -----

func.func @quantize(%x: memref<?x16xf16>, %y: memref<?x256xf8E4M3FN>) {
  // expected-error @below {{takes 'memref<?x16xf16>', but encodes}}
  moe_gpu.encode <element = f16, width = 8, group = 128> %x into %y : (memref<?x16xf16>, memref<?x256xf8E4M3FN>) -> ()
  return
}

// -----

func.func @quantize(%x: memref<?x8xf16>, %y: memref<?x128xf8E4M3FN>) {
  // expected-error @below {{but an encoded row is 256 of 'f8E4M3FN'}}
  moe_gpu.encode <element = f16, width = 8, group = 128> %x into %y : (memref<?x8xf16>, memref<?x128xf8E4M3FN>) -> ()
  return
}

// -----

func.func @matmul(%x: memref<?x8xf16>, %w: memref<8x16xf16>, %y: memref<?x8xf16>) {
  // expected-error @below {{cannot gate or unpack transposed weights}}
  moe_gpu.matmul stacked %x, %w into %y {transposed}
      : (memref<?x8xf16>, memref<8x16xf16>, memref<?x8xf16>) -> () { ^bb0(%a: f32, %b: f32): moe.yield %a }
  return
}

// -----

func.func @matmul(%x: memref<?x8xf16>, %w: memref<8x8xf16>, %v: memref<8x8xf16>, %y: memref<?x8xf16>) {
  // expected-error @below {{takes a shared expert only with tiles and no bias}}
  moe_gpu.matmul %x, %w shared %v into %y
      : (memref<?x8xf16>, memref<8x8xf16>, memref<8x8xf16>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

func.func @matmul(%x: memref<?x16xf16>, %w: memref<8x16xf16>, %s: memref<1x1xf32>, %y: memref<?x8xf16>) {
  // expected-error @below {{needs a format and scales, or neither}}
  moe_gpu.matmul %x, %w scales %s into %y
      : (memref<?x16xf16>, memref<8x16xf16>, memref<1x1xf32>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

func.func @matmul(%x: memref<?x256xf8E4M3FN>, %w: memref<8x16xf8E4M3FN>, %s: memref<1x1xf32>, %y: memref<?x8xf16>) {
  // expected-error @below {{needs a power of two for the columns of}}
  moe_gpu.matmul %x, %w scales %s into %y {format = #moe.format<e4m3 block 8 x 48>}
      : (memref<?x256xf8E4M3FN>, memref<8x16xf8E4M3FN>, memref<1x1xf32>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}
