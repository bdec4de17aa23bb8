// RUN: moe-opt %s --convert-moe-to-moe-gpu --verify-diagnostics

!x = tensor<?x9223372036854775807xbf16>
!w = tensor<8x9223372036854775807xbf16>
func.func @too_wide(%x: !x, %w: !w) -> tensor<?x8xbf16> {
  // expected-error @below {{has a width of 9223372036854775807, but the GPU indexes a row with 32 bits}}
  %y = moe.matmul %x, %w : !x, !w -> tensor<?x8xbf16>
  return %y : tensor<?x8xbf16>
}
