// Every op, type and attribute of version 1, with each of their optional parts.

!x = tensor<?x64xbf16>
!ids = tensor<?x2xi32>
!slots = tensor<?x2xf32>
!plan = !moe.plan<2 of 8>

func.func @routing(%logits: tensor<?x8xf32>, %bias: tensor<8xf32>, %table: tensor<9x2xi64>,
                   %words: tensor<?xi32>)
    attributes {moe.model_types = ["mixtral"], moe.foreign_tensors = ["gate.bias"]} {
  %a:2 = moe.route softmax %logits top 2 by_logits : tensor<?x8xf32> -> !ids, !slots
  %b:2 = moe.route sigmoid %logits top 2 bias(%bias : tensor<8xf32>)
      groups <keep 2 of 4 by top 1> renormalize(0.5 clamp) : tensor<?x8xf32> -> !ids, !slots
  %given = moe.lookup %table[%words] : tensor<9x2xi64>, tensor<?xi32> -> tensor<?x2xi64>
  %c:2 = moe.route sqrt_softplus %logits top 2 given(%given : tensor<?x2xi64>)
      : tensor<?x8xf32> -> !ids, !slots
  return
}

func.func @experts(%x: !x, %ids: !ids, %weights: !slots, %w: tensor<8x64x64xbf16> {moe.transposed},
                   %bias: tensor<8x64xbf16>) -> (!x {moe.divisor = 2.5 : f32})
    attributes {moe.micro_batches} {
  %rows, %plan = moe.dispatch %x, %ids weights(%weights : !slots) : !x, !ids -> !x, !plan
  %counts = moe.expert_counts %plan : !plan -> tensor<8xi32>
  %sums = moe.expert_matmul %rows, %w by %plan transposed bias(%bias : tensor<8x64xbf16>)
      : !x, tensor<8x64x64xbf16>, !plan -> !x
  %gated = moe.activation interleaved %sums : !x -> tensor<?x32xbf16> {
  ^bb0(%gate: f32, %up: f32):
    moe.yield %up
  }
  %plain = moe.activation %sums : !x -> !x {
  ^bb0(%in: f32):
    moe.yield %in
  }
  %y = moe.combine %plain by %plan : !x, !plan -> !x
  return %y : !x
}

func.func @products(%x: !x, %w: tensor<2x64xbf16>, %bias: tensor<2xf32>, %wt: tensor<64x2xbf16>,
                    %bytes: tensor<2x64xf8E4M3FN>, %one: tensor<1xf32>, %nibbles: tensor<2x32xi8>,
                    %s: tensor<1x1xf32> {moe.repeat = array<i64: 1, 2>},
                    %exponents: tensor<2x2xf8E8M0FNU>,
                    %steps: tensor<2x2xbf16> {moe.remainder_of = "scales"}) {
  %a = moe.matmul %x, %wt transposed bias(%bias : tensor<2xf32>) : !x, tensor<64x2xbf16> -> !slots
  %b = moe.matmul %x, %bytes format <e4m3 block 2 x 64 pow2> scales(%s : tensor<1x1xf32>)
      : !x, tensor<2x64xf8E4M3FN> -> !slots
  %c = moe.matmul %x, %bytes format <e4m3 block 2 x 64> scales(%s : tensor<1x1xf32>)
      input_scale(%one : tensor<1xf32>) : !x, tensor<2x64xf8E4M3FN> -> !slots
  %d = moe.matmul %x, %nibbles format <e2m1 block 1 x 32> scales(%exponents : tensor<2x2xf8E8M0FNU>)
      : !x, tensor<2x32xi8> -> !slots
  %e = moe.matmul %x, %nibbles format <int4 block 1 x 32> scales(%steps : tensor<2x2xbf16>)
      : !x, tensor<2x32xi8> -> !slots
  return
}

func.func @gathered(%x: !x, %ids: !ids, %placement: tensor<8xi32> {moe.placement}) -> !x
    attributes {moe.mesh = #moe.mesh<tp = 1, ep = 2, dispatch = "all-gather">} {
  %n:2 = moe.rank_tokens all : index, index
  %all = moe.all_gather all %x [%n#0, %n#1] : !x
  %all_ids = moe.all_gather ep %ids [%n#0, %n#1] : !ids
  %local = moe.local_ids %all_ids, %placement : !ids, tensor<8xi32>
  %rows, %plan = moe.dispatch %all, %local : !x, !ids -> !x, !moe.plan<2 of 4>
  %partial = moe.combine %rows by %plan : !x, !moe.plan<2 of 4> -> !x
  %y = moe.reduce_scatter all %partial [%n#0, %n#1] : !x
  return %y : !x
}

func.func @exchanged(%x: !x, %ids: !ids, %placement: tensor<8xi32>, %everywhere: i1)
    attributes {moe.mesh = #moe.mesh<tp = 1, ep = 2, dispatch = "all-to-all">} {
  %ranks, %ones = moe.destinations %ids or %everywhere placement(%placement : tensor<8xi32>)
      : !ids -> !ids, !slots
  %rows, %plan = moe.dispatch %x, %ranks : !x, !ids -> !x, !moe.plan<2 of 2>
  %id_rows = moe.reorder %ids by %plan : !ids, !moe.plan<2 of 2>
  %counts = moe.expert_counts %plan : !moe.plan<2 of 2> -> tensor<2xi32>
  %n:2 = moe.read_counts %counts : tensor<2xi32> -> index, index
  %received = moe.all_to_all %rows send [%n#0, %n#1] receive [%n#1, %n#0] : !x
  return
}

func.func @partial(%bias: tensor<64xf32> {moe.shard = [#moe.split<dim 0 of 64 over tp once>]})
    -> (tensor<64xf32> {moe.partial})
    attributes {moe.mesh = #moe.mesh<tp = 2, ep = 1, dispatch = replicated>} {
  return %bias : tensor<64xf32>
}

!buffer = memref<?x64xf32>
func.func @buffers(%x: !buffer, %y: !buffer)
    attributes {moe.forward, moe.mesh = #moe.mesh<tp = 2, ep = 1, dispatch = replicated>} {
  %n = moe.rank tp
  moe.communicate all_reduce all %x into %y : (!buffer, !buffer) -> ()
  moe.communicate all_gather tp %x into %y [%n, %n] : (!buffer, !buffer, index, index) -> ()
  moe.communicate reduce_scatter ep %x into %y [%n] : (!buffer, !buffer, index) -> ()
  moe.communicate all_to_all ep %x into %y [%n, %n] : (!buffer, !buffer, index, index) -> ()
  return
}

func.func private @prepare() attributes {moe.prepare}
