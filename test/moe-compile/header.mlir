// Whatever the names hold, the header is valid C99 and C++.
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: moe-compile %s --target=cpu --prefix=odd -o layer.so
// RUN: FileCheck %s < layer.h
// RUN: clang -x c -std=c99 -pedantic -Wall -Werror -fsyntax-only -include layer.h layer.h
// RUN: clang -x c++ -std=c++11 -pedantic -Wall -Werror -fsyntax-only -include layer.h layer.h

// CHECK:      /** \x2A/ int x; /\x2A\x0A\x3F\x3F/ {0}: f32 [num_tokens, 8] */
// CHECK-NEXT: ODD_INPUT_{{_+}}INT_X{{_+}}0_ = 0,
// CHECK-NEXT: ODD_NUM_INPUTS = 1
// CHECK:      /** a.b: f32 [4, 8] */
// CHECK-NEXT: ODD_WEIGHT_A_B = 0,
// CHECK-NEXT: /** A_b: i64 [] */
// CHECK-NEXT: ODD_WEIGHT_A_B_1 = 1,
// CHECK-NEXT: ODD_NUM_WEIGHTS = 2
// CHECK:      /** output: bf16 [num_tokens, 4] */
// CHECK-NEXT: ODD_OUTPUT_OUTPUT = 0,
func.func @layer(%x: tensor<?x8xf32> {moe.name = "*/ int x; /*\n??/ {0}"},
                 %w: tensor<4x8xf32> {moe.name = "a.b"}, %unused: tensor<i64> {moe.name = "A_b"})
    -> tensor<?x4xbf16> {
  %y = call @helper(%x, %w) : (tensor<?x8xf32>, tensor<4x8xf32>) -> tensor<?x4xbf16>
  return %y : tensor<?x4xbf16>
}

func.func private @helper(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>) -> tensor<?x4xbf16> {
  %y = moe.matmul %x, %w : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xbf16>
  return %y : tensor<?x4xbf16>
}
