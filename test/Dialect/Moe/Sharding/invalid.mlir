// RUN: moe-opt %s --split-input-file --verify-diagnostics

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @f(%x: !rows) -> !rows attributes {moe.mesh = #mesh} {
  // expected-error @+1 {{reduces over 'all', but its input is complete}}
  %y = moe.all_reduce all %x : !rows
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @twice(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %once = moe.all_reduce all %partial : !rows
  // expected-error @+1 {{reduces over 'all', but its input is complete}}
  %twice = moe.all_reduce all %once : !rows
  return %twice : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @too_wide(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 16 over tp>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 16 over tp>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  // expected-error @+1 {{reduces over 'all', but its input is partial over 'tp'}}
  %y = moe.all_reduce all %partial : !rows
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @bias(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  // expected-error @+1 {{adds a complete value to one that is partial over 'all'}}
  %y = moe.elementwise %partial, %x : !rows, !rows -> !rows {
  ^bb0(%a: f32, %b: f32):
    // expected-note @+1 {{in this operation}}
    %r = arith.addf %a, %b : f32
    moe.yield %r
  }
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @tanh(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  // expected-error @+1 {{is not linear in a value that is partial over 'all'}}
  %y = moe.elementwise %partial : !rows -> !rows {
  ^bb0(%a: f32):
    // expected-note @+1 {{in this operation}}
    %r = math.tanh %a : f32
    moe.yield %r
  }
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @divisor(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  // expected-error @+1 {{is not linear in a value that is partial over 'all'}}
  %y = moe.elementwise %x, %partial : !rows, !rows -> !rows {
  ^bb0(%a: f32, %b: f32):
    // expected-note @+1 {{in this operation}}
    %r = arith.divf %a, %b : f32
    moe.yield %r
  }
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @upstream(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  // expected-error @+1 {{is not known to be linear in a value that is partial}}
  %y = math.exp %partial : !rows
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @upstream_sum(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  // expected-error @+1 {{joins a value that is partial over 'all' with one that is complete}}
  %y = arith.addf %partial, %x : !rows
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @half_reduced(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %half = moe.all_reduce tp %partial : !rows
  // expected-error @+1 {{joins a value that is partial over 'all' with one that is partial over 'ep'}}
  %y = moe.elementwise %partial, %half : !rows, !rows -> !rows {
  ^bb0(%a: f32, %b: f32):
    %r = arith.addf %a, %b : f32
    moe.yield %r
  }
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @route(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  // expected-error @+1 {{needs a complete value, but is given one that is partial over 'all'}}
  %ids, %scores = moe.route softmax %partial top 2 : !rows -> tensor<?x2xi32>, tensor<?x2xf32>
  return %x : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @undeclared(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  // expected-error @+1 {{result 0 is partial over 'all', but is not declared moe.partial}}
  return %partial : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @declared(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> (!rows {moe.partial}) attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  // expected-error @+1 {{result 0 is complete, but is declared moe.partial}}
  return %x : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @through_a_loop(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]}, %n: index)
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %y = scf.for %i = %n to %n step %n iter_args(%carried = %partial) -> !rows {
    scf.yield %carried : !rows
  }
  // expected-error @+1 {{result 0 is partial over 'all'}}
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @columns(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  // expected-error @+1 {{the columns of result 0 are split over 'all'}}
  return %hidden : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @whole_input(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  // expected-error @+1 {{the input's columns are split over no axis, but the weights' over 'all'}}
  %y = moe.matmul %x, %down : !rows, !weights -> !rows
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @mixed_columns(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  // expected-error @+1 {{joins columns that are split over 'all' with ones split over no axis}}
  %y = moe.elementwise %hidden, %x : !rows, !rows -> !rows {
  ^bb0(%a: f32, %b: f32):
    %r = arith.addf %a, %b : f32
    moe.yield %r
  }
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @split_again(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  // expected-error @+1 {{the input is partial over 'all', over which the weights are split too}}
  %y = moe.matmul %partial, %up : !rows, !weights -> !rows
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @f(%x: !rows, %ids: tensor<?x2xi32>, %scores: tensor<?x2xf32>, %placement: tensor<8xi32>,
    %w: tensor<4x8x8xf32> {moe.shard = [#moe.split<dim 0 of 8 over ep>]}) -> !rows attributes {moe.mesh = #mesh} {
  %local = moe.local_ids %ids, %placement : tensor<?x2xi32>, tensor<8xi32>
  %rows, %plan = moe.dispatch %x, %local : !rows, tensor<?x2xi32> -> !rows, !moe.plan<2 of 4>
  %y = moe.expert_matmul %rows, %w by %plan : !rows, tensor<4x8x8xf32>, !moe.plan<2 of 4> -> !rows
  %sum = moe.combine %y, %scores by %plan : !rows, tensor<?x2xf32>, !moe.plan<2 of 4> -> !rows
  // expected-error @+1 {{result 0 is partial over 'ep'}}
  return %sum : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @f(%x: !rows, %ids: tensor<?x2xi32>, %scores: tensor<?x2xf32>, %placement: tensor<8xi32>,
    %w: tensor<4x8x8xf32> {moe.shard = [#moe.split<dim 0 of 8 over ep>]}) -> !rows attributes {moe.mesh = #mesh} {
  %rows, %plan = moe.dispatch %x, %ids : !rows, tensor<?x2xi32> -> !rows, !moe.plan<2 of 4>
  // expected-error @+1 {{the weights' experts are split over 'ep', but the plan's over no axis}}
  %y = moe.expert_matmul %rows, %w by %plan : !rows, tensor<4x8x8xf32>, !moe.plan<2 of 4> -> !rows
  return %x : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @f(%x: !rows, %ids: tensor<?x2xi32>, %scores: tensor<?x2xf32>, %placement: tensor<8xi32>,
    %w: tensor<4x8x8xf32> {moe.shard = [#moe.split<dim 0 of 8 over ep>]}) -> !rows attributes {moe.mesh = #mesh} {
  %local = moe.local_ids %ids, %placement : tensor<?x2xi32>, tensor<8xi32>
  // expected-error @+1 {{needs the ids of all experts, but is given those of this rank's}}
  %again = moe.local_ids %local, %placement : tensor<?x2xi32>, tensor<8xi32>
  return %x : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @f(%x: !rows, %ids: tensor<?x2xi32>, %scores: tensor<?x2xf32>, %placement: tensor<8xi32>,
    %w: tensor<4x8x8xf32> {moe.shard = [#moe.split<dim 0 of 8 over ep>]}) -> !rows attributes {moe.mesh = #mesh} {
  %local = moe.local_ids %ids, %placement : tensor<?x2xi32>, tensor<8xi32>
  // expected-note @+1 {{its rows are ordered here}}
  %rows, %plan = moe.dispatch %x, %local : !rows, tensor<?x2xi32> -> !rows, !moe.plan<2 of 4>
  // expected-error @+1 {{'input' holds expert rows, but tokens are expected}}
  %y = moe.all_reduce all %rows : !rows
  return %x : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = "all-gather">
func.func @own_tokens(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  // expected-error @+1 {{sums over 'all', whose ranks hold different tokens}}
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  return %x : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = "all-gather">
func.func @f(%x: !rows) -> !rows attributes {moe.mesh = #mesh} {
  %n:4 = moe.rank_tokens all : index, index, index, index
  %all = moe.all_gather all %x [%n#0, %n#1, %n#2, %n#3] : !rows
  // expected-error @+1 {{mixes this rank's tokens with tokens gathered over 'all'}}
  %y = moe.elementwise %x, %all : !rows, !rows -> !rows {
  ^bb0(%a: f32, %b: f32):
    %r = arith.addf %a, %b : f32
    moe.yield %r
  }
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = "all-gather">
func.func @f(%x: !rows) -> !rows attributes {moe.mesh = #mesh} {
  %n:4 = moe.rank_tokens all : index, index, index, index
  %all = moe.all_gather all %x [%n#0, %n#1, %n#2, %n#3] : !rows
  // expected-error @+1 {{result 0 holds tokens gathered over 'all', but a rank returns its own}}
  return %all : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = "all-gather">
func.func @f(%x: !rows) -> !rows attributes {moe.mesh = #mesh} {
  %n:4 = moe.rank_tokens all : index, index, index, index
  %all = moe.all_gather all %x [%n#0, %n#1, %n#2, %n#3] : !rows
  // expected-error @+1 {{gathers tokens that the ranks already share}}
  %again = moe.all_gather all %all [%n#0, %n#1, %n#2, %n#3] : !rows
  return %x : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = "all-gather">
func.func @f(%x: !rows, %ids: tensor<?x2xi32>, %fixed: i1) -> !rows attributes {moe.mesh = #mesh} {
  %ranks, %ones = moe.destinations %ids or %fixed : tensor<?x2xi32> -> tensor<?x4xi32>, tensor<?x4xf32>
  %rows, %plan = moe.dispatch %x, %ranks : !rows, tensor<?x4xi32> -> !rows, !moe.plan<4 of 4>
  // expected-error @+1 {{sums the rows of all ranks, but they are complete}}
  %y = moe.combine %rows, %ones by %plan : !rows, tensor<?x4xf32>, !moe.plan<4 of 4> -> !rows
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = "all-gather">
func.func @f(%x: !rows, %n: index) -> !rows attributes {moe.mesh = #mesh} {
  // expected-error @+1 {{has 1 counts, but the 2 ranks of 'tp' need 2}}
  %y = moe.all_gather tp %x [%n] : !rows
  return %x : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @f(%x: !rows) -> !rows attributes {moe.mesh = #mesh} {
  // expected-error @+1 {{needs ranks that hold tokens of their own, but the mesh's dispatch is replicated}}
  %n:4 = moe.rank_tokens all : index, index, index, index
  return %x : !rows
}

// -----

!rows = tensor<?x8xf32>
func.func @no_mesh(%x: !rows) -> !rows {
  // expected-error @+1 {{must be in a function with moe.mesh}}
  %y = moe.all_reduce all %x : !rows
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
// expected-error @+1 {{'tensor<4x8xf32>' is no shard by #moe.split<dim 0 of 9 over tp>}}
func.func private @f(tensor<4x8xf32> {moe.shard = [#moe.split<dim 0 of 9 over tp>]})
    attributes {moe.mesh = #mesh}

// -----

// expected-error @+1 {{is not an attribute of a function without a mesh}}
func.func private @f() -> (tensor<?x8xf32> {moe.partial})

// -----

// expected-error @+1 {{cannot take dimension 0 of size 9 as 2 equal parts}}
#split = #moe.split<dim 0 of 9 over tp parts 2>

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @term_of_another_dialect(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %term = math.tanh %x : !rows
  // expected-error @+1 {{joins a value that is partial over 'all' with one that is complete}}
  %sum = arith.addf %partial, %term : !rows
  %y = moe.all_reduce all %sum : !rows
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>
func.func @constant_term(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %tokens = tensor.dim %x, %c0 : !rows
  %term = tensor.splat %one[%tokens] : !rows
  // expected-error @+1 {{joins a value that is partial over 'all' with one that is complete}}
  %sum = arith.addf %partial, %term : !rows
  %y = moe.all_reduce all %sum : !rows
  return %y : !rows
}

// -----

!rows = tensor<?x8xf32>
#mesh = #moe.mesh<tp = 1, ep = 2, dispatch = "all-gather">
func.func @gathered_through_another_dialect(%x: !rows) -> !rows attributes {moe.mesh = #mesh} {
  %n:2 = moe.rank_tokens all : index, index
  %all = moe.all_gather all %x [%n#0, %n#1] : !rows
  %exp = math.exp %all : !rows
  // expected-error @+1 {{mixes this rank's tokens with tokens gathered over 'ep'}}
  %y = arith.addf %x, %exp : !rows
  return %y : !rows
}
