// The whole pipelines inline a layer's private functions, as moe-compile does.

// RUN: moe-opt %s --moe-lower-to-cpu | FileCheck %s --implicit-check-not=@project
// RUN: moe-opt %s --moe-lower-to-nvvm | FileCheck %s --implicit-check-not=@project
// CHECK: llvm.func @moeLayerForward

func.func private @project(%x: tensor<?x8xbf16>, %w: tensor<8x8xbf16>) -> tensor<?x8xbf16> {
  %y = moe.matmul %x, %w : tensor<?x8xbf16>, tensor<8x8xbf16> -> tensor<?x8xbf16>
  return %y : tensor<?x8xbf16>
}

func.func @layer(%x: tensor<?x8xbf16>, %w: tensor<8x8xbf16>) -> tensor<?x8xbf16> {
  %y = call @project(%x, %w) : (tensor<?x8xbf16>, tensor<8x8xbf16>) -> tensor<?x8xbf16>
  return %y : tensor<?x8xbf16>
}
