// RUN: moe-opt %s --moe-fold-shared-reduction | FileCheck %s --implicit-check-not=moe.all_reduce

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>

// A gate in an op of its own is passed too.
// CHECK-LABEL: @separate_gate
// CHECK-COUNT-2: moe.elementwise
// CHECK: moe.all_reduce
// CHECK-NEXT: return
func.func @separate_gate(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %other = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %first = moe.all_reduce all %partial : !rows
  %second = moe.all_reduce all %other : !rows
  %gated = moe.elementwise %second, %x : !rows, !rows -> !rows {
  ^bb0(%a: f32, %b: f32):
    %gate = math.tanh %b : f32
    %r = arith.mulf %a, %gate : f32
    moe.yield %r
  }
  %sum = moe.elementwise %first, %gated : !rows, !rows -> !rows {
  ^bb0(%a: f32, %b: f32):
    %r = arith.addf %a, %b : f32
    moe.yield %r
  }
  return %sum : !rows
}

// tanh(a + b) is not tanh(a) + tanh(b).
// CHECK-LABEL: @non_linear
// CHECK-COUNT-2: moe.all_reduce
// CHECK-NEXT: moe.elementwise
func.func @non_linear(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %other = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %first = moe.all_reduce all %partial : !rows
  %second = moe.all_reduce all %other : !rows
  %sum = moe.elementwise %first, %second : !rows, !rows -> !rows {
  ^bb0(%a: f32, %b: f32):
    %tanh = math.tanh %b : f32
    %r = arith.addf %a, %tanh : f32
    moe.yield %r
  }
  return %sum : !rows
}

// Each factor is linear, but not the two together.
// CHECK-LABEL: @product
// CHECK-COUNT-2: moe.all_reduce
// CHECK-NEXT: moe.elementwise
func.func @product(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %other = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %first = moe.all_reduce all %partial : !rows
  %second = moe.all_reduce all %other : !rows
  %product = moe.elementwise %first, %second : !rows, !rows -> !rows {
  ^bb0(%a: f32, %b: f32):
    %r = arith.mulf %a, %b : f32
    moe.yield %r
  }
  return %product : !rows
}

// A residual or a bias would count once for each rank.
// CHECK-LABEL: @residual
// CHECK-COUNT-2: moe.all_reduce
// CHECK-NEXT: moe.elementwise
func.func @residual(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %other = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %first = moe.all_reduce all %partial : !rows
  %second = moe.all_reduce all %other : !rows
  %sum = moe.elementwise %first, %second, %x : !rows, !rows, !rows -> !rows {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %sum = arith.addf %a, %b : f32
    %r = arith.addf %sum, %c : f32
    moe.yield %r
  }
  return %sum : !rows
}

// A term that is needed complete elsewhere keeps its reduction.
// CHECK-LABEL: @used_twice
// CHECK-COUNT-2: moe.all_reduce
// CHECK-NEXT: moe.elementwise
func.func @used_twice(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> (!rows, !rows) attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %other = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %first = moe.all_reduce all %partial : !rows
  %second = moe.all_reduce all %other : !rows
  %sum = moe.elementwise %first, %second : !rows, !rows -> !rows {
  ^bb0(%a: f32, %b: f32):
    %r = arith.addf %a, %b : f32
    moe.yield %r
  }
  return %sum, %first : !rows, !rows
}

// Reductions over different axes stay apart.
// CHECK-LABEL: @two_axes
// CHECK-COUNT-2: moe.all_reduce
// CHECK-NEXT: moe.elementwise
func.func @two_axes(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]},
    %tp_up: !weights {moe.shard = [#moe.split<dim 0 of 16 over tp>]},
    %tp_down: !weights {moe.shard = [#moe.split<dim 1 of 16 over tp>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %tp_hidden = moe.matmul %x, %tp_up : !rows, !weights -> !rows
  %other = moe.matmul %tp_hidden, %tp_down : !rows, !weights -> !rows
  %first = moe.all_reduce all %partial : !rows
  %second = moe.all_reduce tp %other : !rows
  %sum = moe.elementwise %first, %second : !rows, !rows -> !rows {
  ^bb0(%a: f32, %b: f32):
    %r = arith.addf %a, %b : f32
    moe.yield %r
  }
  return %sum : !rows
}
