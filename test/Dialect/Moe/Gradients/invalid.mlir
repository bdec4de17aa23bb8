// RUN: moe-opt %s --split-input-file --verify-diagnostics --moe-differentiate=gradients=w

// expected-error @+1 {{'w' has no gradient: the layer's inputs and weights of bf16, f16 or f32 are x}}
func.func @layer(%x: tensor<?x8xf32> {moe.name = "x"}, %w: tensor<8xi32> {moe.name = "w"}) -> tensor<?x8xf32> {
  return %x : tensor<?x8xf32>
}

// -----

func.func @layer(%x: tensor<?x32xbf16> {moe.name = "x"}, %codes: tensor<8x16xi8> {moe.name = "codes"},
    %w: tensor<8x1xbf16> {moe.name = "w"}) -> tensor<?x8xf32> {
  // expected-error @+1 {{has quantised weights, which like their scales have no gradient}}
  %0 = moe.matmul %x, %codes format <int4 block 1 x 32> scales(%w : tensor<8x1xbf16>)
      : tensor<?x32xbf16>, tensor<8x16xi8> -> tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

// A float's bits must not pass for a constant.
func.func @layer(%w: tensor<?x8xf32> {moe.name = "w"}) -> tensor<?x8xf32> {
  %0 = moe.elementwise %w : tensor<?x8xf32> -> tensor<?x8xf32> {
  ^bb0(%x: f32):
    %one = arith.constant 1 : i32
    %bits = arith.bitcast %x : f32 to i32
    %odd = arith.ori %bits, %one : i32
    // expected-error @+1 {{'arith.bitcast' op has no known derivative}}
    %y = arith.bitcast %odd : i32 to f32
    moe.yield %y
  }
  return %0 : tensor<?x8xf32>
}

// -----

func.func @layer(%w: tensor<?x8xf32> {moe.name = "w"}, %start: tensor<?xf32> {moe.name = "start"}) -> tensor<?xf32> {
  // expected-error @+1 {{a reduction must be a sum, or a maximum or minimum}}
  %0 = linalg.reduce { arith.mulf } ins(%w : tensor<?x8xf32>) outs(%start : tensor<?xf32>) dimensions = [1]
  return %0 : tensor<?xf32>
}

// -----

func.func @f(%x: tensor<?x8xbf16>) {
  // expected-error @+1 {{the one that the operands give is 'tensor<8x8xf32>'}}
  %0 = moe.outer_product %x, %x : tensor<?x8xbf16>, tensor<?x8xbf16> -> tensor<4x8x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x3xf32>, %plan: !moe.plan<2 of 4>) {
  // expected-error @+1 {{the one that the plan needs is 'tensor<?x2xf32>'}}
  %0 = moe.slots_to_rows %x by %plan : tensor<?x3xf32>, !moe.plan<2 of 4> -> tensor<?x1xf32>
  return
}
