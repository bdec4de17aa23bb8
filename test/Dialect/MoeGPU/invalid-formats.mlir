// RUN: moe-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{quantises 'f32', not bf16 or f16}}
#quantization = #moe_gpu.quantization<element = f32, width = 8, group = 128>

// -----

// expected-error @below {{the width is 12, but must be a multiple of 8}}
#quantization = #moe_gpu.quantization<element = f16, width = 12, group = 128>

// -----

// expected-error @below {{a group has 96 values, not 32, 64 or 128}}
#quantization = #moe_gpu.quantization<element = f16, width = 8, group = 96>

// -----

func.func @quantize(%x: memref<?x16xf16>, %y: memref<?x256xf8E4M3FN>) {
  // expected-error @below {{takes 'memref<?x16xf16>', but quantises}}
  moe_gpu.quantize <element = f16, width = 8, group = 128> %x into %y : (memref<?x16xf16>, memref<?x256xf8E4M3FN>) -> ()
  return
}

// -----

func.func @quantize(%x: memref<?x8xf16>, %y: memref<?x128xf8E4M3FN>) {
  // expected-error @below {{but a quantised row is 256 of f8E4M3FN}}
  moe_gpu.quantize <element = f16, width = 8, group = 128> %x into %y : (memref<?x8xf16>, memref<?x128xf8E4M3FN>) -> ()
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

func.func @matmul(%x: memref<?x8xf16>, %w: memref<8x8xf16>, %y: memref<?x8xf16>) {
  // expected-error @below {{cannot halve 64 transposed weight rows for a pair}}
  moe_gpu.matmul %x, %w into %y {transposed,
      schedule = #moe_gpu.schedule<rows = 16, step = 16, slab = 64, depth = 64, stages = 2, paired = true>}
      : (memref<?x8xf16>, memref<8x8xf16>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

func.func @matmul(%x: memref<?x8xf16>, %w: memref<8x8xf16>, %y: memref<?x256xf8E4M3FN>) {
  // expected-error @below {{has tiles too narrow to quantise its result}}
  moe_gpu.matmul %x, %w into %y {quantization = #moe_gpu.quantization<element = f16, width = 8, group = 128>,
      schedule = #moe_gpu.schedule<rows = 16, step = 16, slab = 64, depth = 64, stages = 2>}
      : (memref<?x8xf16>, memref<8x8xf16>, memref<?x256xf8E4M3FN>) -> () { ^bb0(%a: f32): moe.yield %a }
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

// -----

func.func @matmul(%x: memref<?x256xf8E4M3FN>, %w: memref<8x16xf8E4M3FN>, %s: memref<1x1xf32>, %y: memref<?x8xf16>) {
  // expected-error @below {{needs a depth in steps of 128, not 64}}
  moe_gpu.matmul %x, %w scales %s into %y {format = #moe.format<e4m3 block 128 x 128>,
      schedule = #moe_gpu.schedule<rows = 16, step = 16, slab = 64, depth = 64, stages = 2>}
      : (memref<?x256xf8E4M3FN>, memref<8x16xf8E4M3FN>, memref<1x1xf32>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

func.func @matmul(%x: memref<?x256xf8E4M3FN>, %w: memref<8x16xf8E4M3FN>, %s: memref<1x1xf32>, %y: memref<?x8xf16>) {
  // expected-error @below {{needs 240 registers for a tile, but a thread can spare 192}}
  moe_gpu.matmul %x, %w scales %s into %y {format = #moe.format<e4m3 block 128 x 128>,
      schedule = #moe_gpu.schedule<rows = 160, step = 16, slab = 128, depth = 128, stages = 2>}
      : (memref<?x256xf8E4M3FN>, memref<8x16xf8E4M3FN>, memref<1x1xf32>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

func.func @matmul(%x: memref<?x32xf16>, %w: memref<8x16xi8>, %s: memref<8x8xf16>, %y: memref<?x8xf16>) {
  // expected-error @below {{needs a depth of 64, 128 or 256, not 192}}
  moe_gpu.matmul %x, %w scales %s into %y {format = #moe.format<int4 block 1 x 32>,
      schedule = #moe_gpu.schedule<rows = 16, step = 16, slab = 64, depth = 192, stages = 2>}
      : (memref<?x32xf16>, memref<8x16xi8>, memref<8x8xf16>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

func.func @map(%x: memref<?x96xf16>) {
  // expected-error @below {{copies lines of 24 x 16 bits, not 16, 32, 64 or 128 bytes}}
  %map = moe_gpu.tensor_map %x sizes ?x96 strides [96, 1] box [16, 24] : memref<?x96xf16>
  return
}

// -----

!ring = !moe_gpu.ring<element = f8E4M3FN, format = <e4m3 block 128 x 128>, slab_scales = 1,
    schedule = <rows = 16, step = 16, slab = 64, depth = 128, stages = 2>>
func.func @mma(%ring: !ring, %i: i32, %acc: !moe_gpu.acc<64, 16>) {
  // expected-error @below {{cannot multiply the weights of}}
  %0 = moe_gpu.mma %ring[%i] slab %i into %acc : !ring, !moe_gpu.acc<64, 16>
  return
}

// -----

!ring = !moe_gpu.ring<element = f8E4M3FN, format = <e4m3 block 128 x 128>, slab_scales = 1,
    schedule = <rows = 16, step = 16, slab = 64, depth = 128, stages = 2>>
func.func @mma(%ring: !ring, %i: i32, %acc: !moe_gpu.acc<64, 16>) {
  // expected-error @below {{cannot multiply the weights of}}
  %0 = moe_gpu.packed_mma %ring[%i] slab %i at %i into %acc : !ring, !moe_gpu.acc<64, 16>
  return
}

// -----

!ring = !moe_gpu.ring<element = f8E4M3FN, format = <e4m3 block 128 x 128>, slab_scales = 1,
    schedule = <rows = 16, step = 16, slab = 64, depth = 128, stages = 2>>
func.func @mma(%ring: !ring, %i: i32, %acc: !moe_gpu.acc<64, 8>) {
  // expected-error @below {{needs rows in steps of 16}}
  %0 = moe_gpu.scaled_mma %ring[%i] slab %i into %acc : !ring, !moe_gpu.acc<64, 8>
  return
}

// -----

// expected-error @below {{an upright tile has 128 rows}}
#schedule = #moe_gpu.schedule<rows = 64, step = 64, slab = 128, depth = 128, stages = 2, upright = true>

// -----

func.func @matmul(%x: memref<?x8xf16>, %w: memref<8x8xf16>, %y: memref<?x8xf16>) {
  // expected-error @below {{upright tiles need e4m3 weights}}
  moe_gpu.matmul %x, %w into %y {
      schedule = #moe_gpu.schedule<rows = 128, step = 64, slab = 128, depth = 128, stages = 2,
          consumers = 2, upright = true>}
      : (memref<?x8xf16>, memref<8x8xf16>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}
