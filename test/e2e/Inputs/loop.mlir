// Two turns, each with its own weights, of a product.
!x = tensor<?x64xbf16>
!w = tensor<64x64xbf16>
func.func @layer(%x: !x, %all: tensor<2x64x64xbf16> {moe.name = "turns"}) -> !x {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %y = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %x) -> !x {
    %w = tensor.extract_slice %all[%i, 0, 0][1, 64, 64][1, 1, 1] : tensor<2x64x64xbf16> to !w
    %next = moe.matmul %h, %w : !x, !w -> !x
    scf.yield %next : !x
  }
  return %y : !x
}
