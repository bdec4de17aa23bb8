module attributes {moe.version = 1 : i64} {
  func.func @layer(%arg0: tensor<?x64xbf16> {moe.name = "hidden_states"}, %arg1: tensor<16x64xbf16> {moe.checkpoint = ["model.layers.{layer}.mlp.gate.weight"], moe.name = "gate"}, %arg2: tensor<8x32x64xbf16> {moe.checkpoint = ["model.layers.{layer}.mlp.experts.{expert}.gate_proj.weight", "model.layers.{layer}.mlp.experts.{expert}.up_proj.weight"], moe.name = "gate_up", moe.shard = [#moe.split<dim 0 of 16 over ep>, #moe.split<dim 1 of 64 over tp parts 2>]}, %arg3: tensor<8x64x16xbf16> {moe.checkpoint = ["model.layers.{layer}.mlp.experts.{expert}.down_proj.weight"], moe.name = "down", moe.shard = [#moe.split<dim 0 of 16 over ep>, #moe.split<dim 2 of 32 over tp>]}, %arg4: tensor<48x64xbf16> {moe.checkpoint = ["model.layers.{layer}.mlp.shared_expert.gate_proj.weight", "model.layers.{layer}.mlp.shared_expert.up_proj.weight"], moe.name = "shared_gate_up", moe.shard = [#moe.split<dim 0 of 192 over all parts 2>]}, %arg5: tensor<64x24xbf16> {moe.checkpoint = ["model.layers.{layer}.mlp.shared_expert.down_proj.weight"], moe.name = "shared_down", moe.shard = [#moe.split<dim 1 of 96 over all>]}, %arg6: tensor<1x64xbf16> {moe.checkpoint = ["model.layers.{layer}.mlp.shared_expert_gate.weight"], moe.name = "shared_gate"}, %arg7: tensor<16xi32> {moe.name = "expert_placement", moe.placement}) -> (tensor<?x64xbf16> {moe.name = "output"}) attributes {moe.layer = 1 : i64, moe.mesh = #moe.mesh<tp = 2, ep = 2, dispatch = replicated>} {
    %0 = moe.matmul %arg0, %arg1 : tensor<?x64xbf16>, tensor<16x64xbf16> -> tensor<?x16xf32>
    %ids, %weights = moe.route softmax %0 top 4 : tensor<?x16xf32> -> tensor<?x4xi32>, tensor<?x4xf32>
    %1 = moe.local_ids %ids, %arg7 : tensor<?x4xi32>, tensor<16xi32>
    %rows, %plan = moe.dispatch %arg0, %1 : tensor<?x64xbf16>, tensor<?x4xi32> -> tensor<?x64xbf16>, !moe.plan<4 of 8>
    %2 = moe.expert_matmul %rows, %arg2 by %plan : tensor<?x64xbf16>, tensor<8x32x64xbf16>, !moe.plan<4 of 8> -> tensor<?x32xf32>
    %3 = moe.activation stacked %2 : tensor<?x32xf32> -> tensor<?x16xbf16> {
    ^bb0(%gate: f32, %up: f32):
      %12 = arith.negf %gate : f32
      %13 = math.exp %12 : f32
      %cst = arith.constant 1.000000e+00 : f32
      %14 = arith.addf %13, %cst : f32
      %15 = arith.divf %gate, %14 : f32
      %16 = arith.mulf %15, %up : f32
      moe.yield %16
    }
    %4 = moe.expert_matmul %3, %arg3 by %plan : tensor<?x16xbf16>, tensor<8x64x16xbf16>, !moe.plan<4 of 8> -> tensor<?x64xbf16>
    %5 = moe.combine %4, %weights by %plan : tensor<?x64xbf16>, tensor<?x4xf32>, !moe.plan<4 of 8> -> tensor<?x64xf32>
    %6 = moe.matmul %arg0, %arg4 : tensor<?x64xbf16>, tensor<48x64xbf16> -> tensor<?x48xf32>
    %7 = moe.activation stacked %6 : tensor<?x48xf32> -> tensor<?x24xbf16> {
    ^bb0(%gate: f32, %up: f32):
      %12 = arith.negf %gate : f32
      %13 = math.exp %12 : f32
      %cst = arith.constant 1.000000e+00 : f32
      %14 = arith.addf %13, %cst : f32
      %15 = arith.divf %gate, %14 : f32
      %16 = arith.mulf %15, %up : f32
      moe.yield %16
    }
    %8 = moe.matmul %7, %arg5 : tensor<?x24xbf16>, tensor<64x24xbf16> -> tensor<?x64xbf16>
    %9 = moe.matmul %arg0, %arg6 : tensor<?x64xbf16>, tensor<1x64xbf16> -> tensor<?x1xf32>
    %10 = moe.elementwise %5, %8, %9 : tensor<?x64xf32>, tensor<?x64xbf16>, tensor<?x1xf32> -> tensor<?x64xbf16> {
    ^bb0(%in: f32, %in_0: f32, %in_1: f32):
      %cst = arith.constant 1.000000e+00 : f32
      %12 = arith.negf %in_1 : f32
      %13 = math.exp %12 : f32
      %14 = arith.addf %cst, %13 : f32
      %15 = arith.divf %cst, %14 : f32
      %16 = arith.mulf %15, %in_0 : f32
      %17 = arith.addf %in, %16 : f32
      moe.yield %17
    }
    %11 = moe.all_reduce all %10 : tensor<?x64xbf16>
    return %11 : tensor<?x64xbf16>
  }
}

