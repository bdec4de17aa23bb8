; Stand-ins for intrinsics and inline assembly. They call emulate_avx512.c.

declare void @add_pairs(ptr, ptr, ptr)
declare void @permute(ptr, ptr, ptr)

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

define internal { i32, i32, i32, i32 } @emulated.cpuid(i32 %leaf, i32 %subleaf) {
  ret { i32, i32, i32, i32 } { i32 -1, i32 -1, i32 -1, i32 -1 }
}

define internal { i32, i32 } @emulated.xgetbv(i32 %register) {
  ret { i32, i32 } { i32 -1, i32 -1 }
}
