; Stand-ins for intrinsics and inline assembly. They call emulate_avx512.c.

declare void @add_pairs(ptr, ptr, ptr)
declare void @permute(ptr, ptr, ptr)
declare void @copy_tile(ptr, i64, ptr, i64)
declare void @multiply_tiles(ptr, ptr, ptr)

define internal <16 x float> @emulated.dpbf16ps(<16 x float> %sums, <32 x bfloat> %lhs, <32 x bfloat> %rhs) noinline {
  %a = alloca <16 x float>
  %b = alloca <32 x bfloat>
  %c = alloca <32 x bfloat>
  store <16 x float> %sums, ptr %a
  store <32 x bfloat> %lhs, ptr %b
  store <32 x bfloat> %rhs, ptr %c
  call void @add_pairs(ptr %a, ptr %b, ptr %c)
  %result = load <16 x float>, ptr %a
  ret <16 x float> %result
}

define internal <16 x float> @emulated.permvar(<16 x float> %table, <16 x i32> %indices) noinline {
  %a = alloca <16 x float>
  %b = alloca <16 x float>
  %c = alloca <16 x i32>
  store <16 x float> %table, ptr %b
  store <16 x i32> %indices, ptr %c
  call void @permute(ptr %a, ptr %b, ptr %c)
  %result = load <16 x float>, ptr %a
  ret <16 x float> %result
}

define internal <256 x i32> @emulated.tilezero(i16 %rows, i16 %bytes) {
  ret <256 x i32> zeroinitializer
}

define internal <256 x i32> @emulated.tileloadd64(i16 %rows, i16 %bytes, ptr %base, i64 %stride) noinline {
  %a = alloca <256 x i32>, align 64
  call void @copy_tile(ptr %a, i64 64, ptr %base, i64 %stride)
  %tile = load <256 x i32>, ptr %a, align 64
  ret <256 x i32> %tile
}

define internal void @emulated.tilestored64(i16 %rows, i16 %bytes, ptr %base, i64 %stride, <256 x i32> %tile) noinline {
  %a = alloca <256 x i32>, align 64
  store <256 x i32> %tile, ptr %a, align 64
  call void @copy_tile(ptr %base, i64 %stride, ptr %a, i64 64)
  ret void
}

define internal <256 x i32> @emulated.tdpbf16ps(i16 %m, i16 %n, i16 %k, <256 x i32> %sums, <256 x i32> %lhs, <256 x i32> %rhs) noinline {
  %a = alloca <256 x i32>, align 64
  %b = alloca <256 x i32>, align 64
  %c = alloca <256 x i32>, align 64
  store <256 x i32> %sums, ptr %a, align 64
  store <256 x i32> %lhs, ptr %b, align 64
  store <256 x i32> %rhs, ptr %c, align 64
  call void @multiply_tiles(ptr %a, ptr %b, ptr %c)
  %result = load <256 x i32>, ptr %a, align 64
  ret <256 x i32> %result
}

define internal i64 @emulated.arch_prctl(i64 %number, ...) {
  ret i64 0
}

define internal { i32, i32, i32, i32 } @emulated.cpuid(i32 %leaf, i32 %subleaf) {
  ret { i32, i32, i32, i32 } { i32 -1, i32 -1, i32 -1, i32 -1 }
}

define internal { i32, i32 } @emulated.xgetbv(i32 %register) {
  ret { i32, i32 } { i32 -1, i32 -1 }
}
