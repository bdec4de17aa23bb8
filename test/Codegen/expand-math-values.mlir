// Compares each expansion with libm, over the whole range of f32.
// RUN: moe-opt %s --moe-expand-math --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-translate --mlir-to-llvmir \
// RUN:   | llc -O2 -mcpu=x86-64-v3 -relocation-model=pic -filetype=obj -o %t.o
// RUN: llvm-nm --undefined-only %t.o | count 0
// RUN: clang -O1 %S/Inputs/compare-with-libm.c %t.o -lm -o %t
// RUN: %t

func.func @expanded_acos(%x: f32) -> f32 {
  %0 = math.acos %x : f32
  return %0 : f32
}

func.func @expanded_acosh(%x: f32) -> f32 {
  %0 = math.acosh %x : f32
  return %0 : f32
}

func.func @expanded_asin(%x: f32) -> f32 {
  %0 = math.asin %x : f32
  return %0 : f32
}

func.func @expanded_asinh(%x: f32) -> f32 {
  %0 = math.asinh %x : f32
  return %0 : f32
}

func.func @expanded_atan(%x: f32) -> f32 {
  %0 = math.atan %x : f32
  return %0 : f32
}

func.func @expanded_atanh(%x: f32) -> f32 {
  %0 = math.atanh %x : f32
  return %0 : f32
}

func.func @expanded_cbrt(%x: f32) -> f32 {
  %0 = math.cbrt %x : f32
  return %0 : f32
}

func.func @expanded_cos(%x: f32) -> f32 {
  %0 = math.cos %x : f32
  return %0 : f32
}

func.func @expanded_cosh(%x: f32) -> f32 {
  %0 = math.cosh %x : f32
  return %0 : f32
}

func.func @expanded_erf(%x: f32) -> f32 {
  %0 = math.erf %x : f32
  return %0 : f32
}

func.func @expanded_erfc(%x: f32) -> f32 {
  %0 = math.erfc %x : f32
  return %0 : f32
}

func.func @expanded_exp(%x: f32) -> f32 {
  %0 = math.exp %x : f32
  return %0 : f32
}

func.func @expanded_exp2(%x: f32) -> f32 {
  %0 = math.exp2 %x : f32
  return %0 : f32
}

func.func @expanded_expm1(%x: f32) -> f32 {
  %0 = math.expm1 %x : f32
  return %0 : f32
}

func.func @expanded_log(%x: f32) -> f32 {
  %0 = math.log %x : f32
  return %0 : f32
}

func.func @expanded_log10(%x: f32) -> f32 {
  %0 = math.log10 %x : f32
  return %0 : f32
}

func.func @expanded_log1p(%x: f32) -> f32 {
  %0 = math.log1p %x : f32
  return %0 : f32
}

func.func @expanded_log2(%x: f32) -> f32 {
  %0 = math.log2 %x : f32
  return %0 : f32
}

func.func @expanded_round(%x: f32) -> f32 {
  %0 = math.round %x : f32
  return %0 : f32
}

func.func @expanded_rsqrt(%x: f32) -> f32 {
  %0 = math.rsqrt %x : f32
  return %0 : f32
}

func.func @expanded_sin(%x: f32) -> f32 {
  %0 = math.sin %x : f32
  return %0 : f32
}

func.func @expanded_sinh(%x: f32) -> f32 {
  %0 = math.sinh %x : f32
  return %0 : f32
}

func.func @expanded_tan(%x: f32) -> f32 {
  %0 = math.tan %x : f32
  return %0 : f32
}

func.func @expanded_tanh(%x: f32) -> f32 {
  %0 = math.tanh %x : f32
  return %0 : f32
}

func.func @expanded_atan2(%x: f32, %y: f32) -> f32 {
  %0 = math.atan2 %x, %y : f32
  return %0 : f32
}

func.func @expanded_powf(%x: f32, %y: f32) -> f32 {
  %0 = math.powf %x, %y : f32
  return %0 : f32
}

func.func @expanded_fpowi(%x: f32, %n: i32) -> f32 {
  %0 = math.fpowi %x, %n : f32, i32
  return %0 : f32
}
