// The other ranks wait in each collective, so none is merged or dropped.
// RUN: moe-opt %s --cse --canonicalize | FileCheck %s -DOP=moe.all_reduce
// RUN: moe-opt %s --moe-expand-sharding --cse --canonicalize | FileCheck %s -DOP=moe.communicate

!rows = tensor<?x8xf32>
!weights = tensor<8x8xf32>
#mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>

// CHECK-COUNT-2: [[OP]]
func.func @unused(%x: !rows, %up: !weights {moe.shard = [#moe.split<dim 0 of 32 over all>]},
    %down: !weights {moe.shard = [#moe.split<dim 1 of 32 over all>]})
    -> !rows attributes {moe.mesh = #mesh} {
  %hidden = moe.matmul %x, %up : !rows, !weights -> !rows
  %partial = moe.matmul %hidden, %down : !rows, !weights -> !rows
  %first = moe.all_reduce all %partial : !rows
  %second = moe.all_reduce all %partial : !rows
  return %x : !rows
}
