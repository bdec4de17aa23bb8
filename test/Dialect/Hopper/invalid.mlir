// RUN: moe-opt %s --convert-moe-to-moe-gpu --moe-gpu-build-kernels --split-input-file --verify-diagnostics

// expected-error @below {{stages is 1, but must be from 2 to}}
!pipe = !hopper.pipeline<element = f16, schedule = <rows = 16, step = 16, slab = 64, depth = 64, stages = 1>>

// -----

// expected-error @below {{rows is 48, but must be a multiple of 32}}
!pipe = !hopper.pipeline<element = f16, schedule = <rows = 48, step = 32, slab = 64, depth = 64, stages = 4>>

// -----

// expected-error @below {{a tile's sums take 256 registers}}
!pipe = !hopper.pipeline<element = f16, schedule = <rows = 256, step = 16, slab = 128, depth = 64, stages = 4>>

// -----

func.func @matmul(%x: memref<?x8xf16>, %w: memref<8x8xf16>, %y: memref<?x8xf16>) {
  // expected-error @below {{bytes of shared memory, but a block has 232448}}
  moe_gpu.matmul %x, %w into %y
      {schedule = #moe_gpu.schedule<rows = 16, step = 16, slab = 64, depth = 64, stages = 32>}
      : (memref<?x8xf16>, memref<8x8xf16>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

func.func @matmul(%x: memref<?x8xf16>, %w: memref<8x8xf16>, %y: memref<?x8xf16>) {
  // expected-error @below {{has not been through --moe-gpu-select-schedules}}
  moe_gpu.matmul %x, %w into %y
      : (memref<?x8xf16>, memref<8x8xf16>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

func.func @map(%x: memref<?x8xf16>) {
  // expected-error @below {{has 2 sizes, 2 strides and a box of rank 1}}
  %map = hopper.tensor_map %x sizes ?x8 strides [8, 1] box [16] : memref<?x8xf16>
  return
}

// -----

!pipe = !hopper.pipeline<element = f16,
    schedule = <rows = 16, step = 16, slab = 64, depth = 64, stages = 4>>
func.func @mma(%pipe: !pipe, %i: i32, %acc: !hopper.acc<64, 32, in_flight>) {
  // expected-error @below {{does not fit}}
  %0 = hopper.mma %pipe[%i] subtile %i into %acc : !pipe, !hopper.acc<64, 32, in_flight>
  return
}

// -----

func.func @widen(%acc: !hopper.acc<64, 32>) {
  // expected-error @below {{cannot widen '!hopper.acc<64, 32>' to '!hopper.acc<64, 16>'}}
  %0 = hopper.widen %acc : !hopper.acc<64, 32> to !hopper.acc<64, 16>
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
  // expected-error @below {{has tiles too narrow to encode its result}}
  moe_gpu.matmul %x, %w into %y {encoding = #moe_gpu.row_encoding<element = f16, width = 8, group = 128>,
      schedule = #moe_gpu.schedule<rows = 16, step = 16, slab = 64, depth = 64, stages = 2>}
      : (memref<?x8xf16>, memref<8x8xf16>, memref<?x256xf8E4M3FN>) -> () { ^bb0(%a: f32): moe.yield %a }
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
  // expected-error @below {{needs a depth that is a power of two up to 256, not 192}}
  moe_gpu.matmul %x, %w scales %s into %y {format = #moe.format<int4 block 1 x 32>,
      schedule = #moe_gpu.schedule<rows = 16, step = 16, slab = 64, depth = 192, stages = 2>}
      : (memref<?x32xf16>, memref<8x16xi8>, memref<8x8xf16>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

func.func @map(%x: memref<?x96xf16>) {
  // expected-error @below {{copies lines of 24 x 16 bits, not 16, 32, 64 or 128 bytes}}
  %map = hopper.tensor_map %x sizes ?x96 strides [96, 1] box [16, 24] : memref<?x96xf16>
  return
}

// -----

!pipe = !hopper.pipeline<element = f8E4M3FN, format = <e4m3 block 128 x 128>, subtile_scales = 1,
    schedule = <rows = 16, step = 16, slab = 64, depth = 128, stages = 2>>
func.func @mma(%pipe: !pipe, %i: i32, %acc: !hopper.acc<64, 16, in_flight>) {
  // expected-error @below {{cannot multiply the weights of}}
  %0 = hopper.mma %pipe[%i] subtile %i into %acc : !pipe, !hopper.acc<64, 16, in_flight>
  return
}

// -----

!pipe = !hopper.pipeline<element = f8E4M3FN, format = <e4m3 block 128 x 128>, subtile_scales = 1,
    schedule = <rows = 16, step = 16, slab = 64, depth = 128, stages = 2>>
func.func @mma(%pipe: !pipe, %i: i32, %acc: !hopper.acc<64, 16>) {
  // expected-error @below {{cannot multiply the weights of}}
  %0 = hopper.packed_mma %pipe[%i] subtile %i at %i depth 64 into %acc : !pipe, !hopper.acc<64, 16>
  return
}

// -----

!pipe = !hopper.pipeline<element = f8E4M3FN, format = <e4m3 block 128 x 128>, subtile_scales = 1,
    schedule = <rows = 16, step = 16, slab = 64, depth = 128, stages = 2>>
func.func @mma(%pipe: !pipe, %i: i32, %acc: !hopper.acc<64, 8>) {
  // expected-error @below {{needs rows in steps of 16}}
  %0 = hopper.scaled_mma %pipe[%i] subtile %i at %i into %acc : !pipe, !hopper.acc<64, 8>
  return
}

// -----

// expected-error @below {{an upright tile has 128 rows}}
!pipe = !hopper.pipeline<element = f16, schedule = <rows = 64, step = 64, slab = 128, depth = 128, stages = 2, upright = true>>

// -----

func.func @matmul(%x: memref<?x8xf16>, %w: memref<8x8xf16>, %y: memref<?x8xf16>) {
  // expected-error @below {{upright tiles need e4m3 weights}}
  moe_gpu.matmul %x, %w into %y {
      schedule = #moe_gpu.schedule<rows = 128, step = 64, slab = 128, depth = 128, stages = 2,
          consumers = 2, upright = true>}
      : (memref<?x8xf16>, memref<8x8xf16>, memref<?x8xf16>) -> () { ^bb0(%a: f32): moe.yield %a }
  return
}

// -----

// expected-error @below {{rows is 0, but must be from 8 to 256}}
!acc = !hopper.acc<64, 0>

// -----

// expected-error @below {{team is 0, but must be from 1 to 2}}
!pipe = !hopper.pipeline<element = f16, schedule = <rows = 16, stages = 4>, team = 0>
