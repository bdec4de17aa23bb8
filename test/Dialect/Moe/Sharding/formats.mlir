// RUN: moe-opt %s --split-input-file --verify-diagnostics --moe-shard=tp=4 | FileCheck %s

// Shards of 192 cut blocks of 128, so each scale is repeated for blocks of 64.
// CHECK-LABEL: @cut_blocks
// CHECK-SAME: tensor<384x256xf8E4M3FN> {moe.shard = [#moe.split<dim 0 of 1536 over all parts 2>]}
// CHECK-SAME: tensor<6x2xf32> {moe.repeat = array<i64: 2, 1>, moe.shard = [#moe.split<dim 0 of 24 over all parts 2>]}
// CHECK-SAME: tensor<256x192xf8E4M3FN> {moe.shard = [#moe.split<dim 1 of 768 over all>]}
// CHECK-SAME: tensor<2x3xf32> {moe.repeat = array<i64: 1, 6>, moe.shard = [#moe.split<dim 1 of 12 over all>]}
// CHECK-SAME: tensor<256xf32> {moe.shard = [#moe.split<dim 0 of 256 over all once>]}
// CHECK: format <e4m3 block 64 x 128>
// CHECK: format <e4m3 block 128 x 64>
func.func @cut_blocks(%x: tensor<?x256xbf16>,
    %w1: tensor<1536x256xf8E4M3FN>, %s1: tensor<12x2xf32>,
    %w2: tensor<256x768xf8E4M3FN>, %s2: tensor<2x6xf32> {moe.repeat = array<i64: 1, 3>},
    %bias: tensor<256xf32>) -> tensor<?x256xbf16> {
  %both = moe.matmul %x, %w1 format <e4m3 block 128 x 128> scales(%s1 : tensor<12x2xf32>)
      : tensor<?x256xbf16>, tensor<1536x256xf8E4M3FN> -> tensor<?x1536xf32>
  %hidden = moe.activation stacked %both : tensor<?x1536xf32> -> tensor<?x768xbf16> {
  ^bb0(%gate: f32, %up: f32):
    %r = arith.mulf %gate, %up : f32
    moe.yield %r
  }
  %y = moe.matmul %hidden, %w2 format <e4m3 block 128 x 128> scales(%s2 : tensor<2x6xf32>)
      bias(%bias : tensor<256xf32>)
      : tensor<?x768xbf16>, tensor<256x768xf8E4M3FN> -> tensor<?x256xbf16>
  return %y : tensor<?x256xbf16>
}

// -----

// Shards of 40 become 64, and the padding gets scales of its own, which are zero.
// CHECK-LABEL: @padded_int4
// CHECK-SAME: tensor<32x64xbf16> {moe.shard = [#moe.split<dim 1 of 160 over all>]}
// CHECK-SAME: tensor<32x32xi8> {moe.shard = [#moe.split<dim 1 of 80 over all>]}
// CHECK-SAME: tensor<32x2xbf16> {moe.repeat = array<i64: 1, 5>, moe.shard = [#moe.split<dim 1 of 5 over all>]}
// CHECK: format <int4 block 1 x 32>
func.func @padded_int4(%x: tensor<?x32xbf16>, %w1: tensor<32x160xbf16>,
    %w2: tensor<32x80xi8>, %s2: tensor<32x1xbf16>) -> tensor<?x32xbf16> {
  %hidden = moe.matmul %x, %w1 transposed
      : tensor<?x32xbf16>, tensor<32x160xbf16> -> tensor<?x160xbf16>
  %y = moe.matmul %hidden, %w2 format <int4 block 1 x 160> scales(%s2 : tensor<32x1xbf16>)
      : tensor<?x160xbf16>, tensor<32x80xi8> -> tensor<?x32xbf16>
  return %y : tensor<?x32xbf16>
}

// -----

func.func @bias_on_every_rank(%x: tensor<?x8xf32>,
    %w1: tensor<4x8xf32> {moe.shard = [#moe.split<dim 0 of 8 over tp>]},
    %w2: tensor<8x4xf32> {moe.shard = [#moe.split<dim 1 of 8 over tp>]}, %bias: tensor<8xf32>)
    attributes {moe.mesh = #moe.mesh<tp = 2, ep = 1, dispatch = replicated>} {
  %hidden = moe.matmul %x, %w1 : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  // expected-error @+1 {{adds a bias that is complete to sums that are partial over 'tp'}}
  %y = moe.matmul %hidden, %w2 bias(%bias : tensor<8xf32>)
      : tensor<?x4xf32>, tensor<8x4xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @quantised_partial_sum(%x: tensor<?x8xf32>,
    %w1: tensor<4x8xf32> {moe.shard = [#moe.split<dim 0 of 8 over tp>]},
    %w2: tensor<8x4xf32> {moe.shard = [#moe.split<dim 1 of 8 over tp>]},
    %w3: tensor<8x8xf8E4M3FN>, %s: tensor<1x1xf32>)
    attributes {moe.mesh = #moe.mesh<tp = 2, ep = 1, dispatch = replicated>} {
  %hidden = moe.matmul %x, %w1 : tensor<?x8xf32>, tensor<4x8xf32> -> tensor<?x4xf32>
  %y = moe.matmul %hidden, %w2 : tensor<?x4xf32>, tensor<8x4xf32> -> tensor<?x8xf32>
  // expected-error @+1 {{quantises an input that is partial over 'tp'}}
  %z = moe.matmul %y, %w3 format <e4m3 block 8 x 8> scales(%s : tensor<1x1xf32>)
      : tensor<?x8xf32>, tensor<8x8xf8E4M3FN> -> tensor<?x8xf32>
  return
}
