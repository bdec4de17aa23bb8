// RUN: moe-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<?x64xbf16>, %w: tensor<8x64xf8E4M3FN>,
    %s: tensor<2x1xf32>) {
  // expected-error @+1 {{the type of 'scales' is 'tensor<2x1xf32>', but the type that the weights need is 'tensor<2x2xf32>'}}
  %0 = moe.matmul %x, %w format <e4m3 block 4 x 32> scales(%s : tensor<2x1xf32>)
      : tensor<?x64xbf16>, tensor<8x64xf8E4M3FN> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xbf16>, %w: tensor<8x64xf8E4M3FN>,
    %s: tensor<2x2xbf16>) {
  // expected-error @+1 {{the scales' element type is 'bf16', but that of e4m3 is 'f32'}}
  %0 = moe.matmul %x, %w format <e4m3 block 4 x 32> scales(%s : tensor<2x2xbf16>)
      : tensor<?x64xbf16>, tensor<8x64xf8E4M3FN> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xbf16>, %w: tensor<8x64xbf16>,
    %s: tensor<2x2xf32>) {
  // expected-error @+1 {{the weights' element type is 'bf16', but that of e4m3 is 'f8E4M3FN'}}
  %0 = moe.matmul %x, %w format <e4m3 block 4 x 32> scales(%s : tensor<2x2xf32>)
      : tensor<?x64xbf16>, tensor<8x64xbf16> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xbf16>, %w: tensor<8x64xf8E4M3FN>,
    %s: tensor<2x2xf32>) {
  // expected-error @+1 {{e4m3 weights need scales}}
  %0 = moe.matmul %x, %w format <e4m3 block 4 x 32>
      : tensor<?x64xbf16>, tensor<8x64xf8E4M3FN> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xbf16>, %w: tensor<8x64xf8E4M3FN>,
    %s: tensor<2x2xf32>) {
  // expected-error @+1 {{has scales, but no format}}
  %0 = moe.matmul %x, %w scales(%s : tensor<2x2xf32>)
      : tensor<?x64xbf16>, tensor<8x64xf8E4M3FN> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xbf16>, %w: tensor<8x64xf8E4M3FN>,
    %s: tensor<2x2xf32>) {
  // expected-error @+1 {{the input's element type is 'bf16', but the weights' element type is 'f8E4M3FN'}}
  %0 = moe.matmul %x, %w
      : tensor<?x64xbf16>, tensor<8x64xf8E4M3FN> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xbf16>, %w: tensor<8x64xf8E4M3FN>,
    %s: tensor<2x2xf32>) {
  // expected-error @+1 {{a block has 48 columns, but must have all 64 or a power of two from 32 up}}
  %0 = moe.matmul %x, %w format <e4m3 block 4 x 48> scales(%s : tensor<2x2xf32>)
      : tensor<?x64xbf16>, tensor<8x64xf8E4M3FN> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xbf16>, %w: tensor<64x8xf8E4M3FN>,
    %s: tensor<2x2xf32>) {
  // Blocks describe the weights as they are stored.
  // expected-error @+1 {{the type that the weights need is 'tensor<16x1xf32>'}}
  %0 = moe.matmul %x, %w transposed format <e4m3 block 4 x 32> scales(%s : tensor<2x2xf32>)
      : tensor<?x64xbf16>, tensor<64x8xf8E4M3FN> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xbf16>, %w: tensor<8x64xf8E4M3FN>,
    %s: tensor<2x2xf32>, %i: tensor<2xf32>) {
  // expected-error @+1 {{has 2 input scales, but takes 1}}
  %0 = moe.matmul %x, %w format <e4m3 block 4 x 32> scales(%s : tensor<2x2xf32>) input_scale(%i : tensor<2xf32>)
      : tensor<?x64xbf16>, tensor<8x64xf8E4M3FN> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xbf16>, %w: tensor<8x64xi8>,
    %s: tensor<8x2xbf16>) {
  // expected-error @+1 {{the input's width is 64, but the weights' unpacked last dimension is 128}}
  %0 = moe.matmul %x, %w format <int4 block 1 x 32> scales(%s : tensor<8x2xbf16>)
      : tensor<?x64xbf16>, tensor<8x64xi8> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x48xbf16>, %w: tensor<8x24xi8>,
    %s: tensor<8x2xbf16>) {
  // expected-error @+1 {{the input's width is 48, but int4 needs a multiple of 32}}
  %0 = moe.matmul %x, %w format <int4 block 1 x 32> scales(%s : tensor<8x2xbf16>)
      : tensor<?x48xbf16>, tensor<8x24xi8> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xbf16>, %w: tensor<8x32xi8>,
    %s: tensor<8x2xbf16>, %i: tensor<1xf32>) {
  // expected-error @+1 {{has an input scale, but int4 does not quantise the input}}
  %0 = moe.matmul %x, %w format <int4 block 1 x 32> scales(%s : tensor<8x2xbf16>) input_scale(%i : tensor<1xf32>)
      : tensor<?x64xbf16>, tensor<8x32xi8> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xbf16>, %w: tensor<8x64xbf16>,
    %s: tensor<4xf32>) {
  // expected-error @+1 {{the type of 'bias' is 'tensor<4xf32>', but the type that the weights need is 'tensor<8xf32>'}}
  %0 = moe.matmul %x, %w bias(%s : tensor<4xf32>)
      : tensor<?x64xbf16>, tensor<8x64xbf16> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xbf16>, %w: tensor<8x64xbf16>,
    %s: tensor<2x2xf32>) {
  // expected-error @+1 {{the input's width is 64, but the weights' row count is 8}}
  %0 = moe.matmul %x, %w transposed
      : tensor<?x64xbf16>, tensor<8x64xbf16> -> tensor<?x8xf32>
  return
}

// -----

// expected-error @+1 {{a block of e2m1 has 1 row, not 2}}
module attributes {test.format = #moe.format<e2m1 block 2 x 32>} {}

// -----

// expected-error @+1 {{must be an array<i64> of a positive factor for each of 2 dimensions}}
func.func private @f(tensor<2x2xf32> {moe.repeat = array<i64: 0, 1>})

// -----

func.func @f(%x: tensor<?x4xf32>, %ids: tensor<?x3xi32>) {
  // expected-error @+1 {{the given ids' width is 3, but top-k is 2}}
  %0:2 = moe.route sigmoid %x top 2 given(%ids : tensor<?x3xi32>)
      : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  return
}

// -----

func.func @f(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>) {
  // expected-error @+1 {{is given its ids, so it takes no bias, groups or by_logits}}
  %0:2 = moe.route sigmoid %x top 2 by_logits given(%ids : tensor<?x2xi32>)
      : tensor<?x4xf32> -> tensor<?x2xi32>, tensor<?x2xf32>
  return
}

// -----

func.func @f(%table: tensor<9x2xi32>, %words: tensor<?xi32>) {
  // expected-error @+1 {{the result's width is 3, but the table's width is 2}}
  %0 = moe.lookup %table[%words] : tensor<9x2xi32>, tensor<?xi32> -> tensor<?x3xi32>
  return
}

// -----

func.func @f(%x: tensor<?x4xf32>, %ids: tensor<?x2xi32>) {
  // expected-error @+1 {{the weights' width is 4, but the plan's top-k is 2}}
  %0:2 = moe.dispatch %x, %ids weights(%x : tensor<?x4xf32>)
      : tensor<?x4xf32>, tensor<?x2xi32> -> tensor<?x4xf32>, !moe.plan<2 of 4>
  return
}
