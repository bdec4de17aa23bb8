// RUN: moe-opt %s --moe-expand-math --verify-diagnostics

func.func @library_calls(%x: f32, %wide: f64, %n: i32, %t: tensor<4xf32>) {
  // expected-error @+1 {{'arith.remf' op would need a library call}}
  %0 = arith.remf %x, %x : f32
  // expected-error @+1 {{'math.ipowi' op would need a library call}}
  %1 = math.ipowi %n, %n : i32
  // expected-error @+1 {{'math.exp' op would need a library call for 'f64': compute it in 'f32'}}
  %2 = math.exp %wide : f64
  // expected-error @+1 {{would need a library call from 'f64': round to 'f32' first}}
  %3 = arith.truncf %wide : f64 to f16
  // expected-error @+1 {{would need a library call for 'i128'}}
  %4 = arith.fptosi %x : f32 to i128
  // expected-error @+1 {{would need a library call for 'f80'}}
  %5 = arith.extf %x : f32 to f80
  // expected-error @+1 {{would need a library call for 'f8E4M3FN'}}
  %6 = arith.truncf %x : f32 to f8E4M3FN
  // expected-error @+1 {{can be expanded on scalars and vectors, but not on 'tensor<4xf32>'}}
  %7 = math.tanh %t : tensor<4xf32>
  // expected-error @+1 {{would need a library call to round downward}}
  %8 = arith.truncf %x downward : f32 to f16
  return
}
