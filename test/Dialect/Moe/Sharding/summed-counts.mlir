// Chunks add up their partial counts, which stay partial until they are reduced.
// RUN: moe-opt %s --verify-diagnostics

!counts = tensor<4xi32>

func.func @summed(%x: tensor<?x8xf32>, %ids: tensor<?x2xi32>) -> (!counts, !counts)
    attributes {moe.mesh = #moe.mesh<tp = 1, ep = 2, dispatch = "all-to-all">} {
  %rows, %plan = moe.dispatch %x, %ids
      : tensor<?x8xf32>, tensor<?x2xi32> -> tensor<?x8xf32>, !moe.plan<2 of 4>
  %own = moe.expert_counts %plan : !moe.plan<2 of 4> -> !counts
  %zeros = arith.constant dense<0> : !counts
  %total = linalg.add ins(%zeros, %own : !counts, !counts) outs(%zeros : !counts) -> !counts
  %all = moe.all_reduce all %total : !counts
  // expected-error @+1 {{result 1 is partial over 'ep'}}
  return %all, %total : !counts, !counts
}
