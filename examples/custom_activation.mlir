// A layer whose activation no model family uses: mish(gate) * clamp(up, -2, 2).
// The body of moe.activation is ordinary arith and math, so the compiler needs
// no change. The sizes and tensor names are those of a tiny Qwen3 checkpoint:
//
//   moe-compile examples/custom_activation.mlir --target=cpu -o layer.so
//   moe-run layer.so --weights test/conformance/qwen3_moe \
//       --input test/conformance/qwen3_moe/input.safetensors --output out.safetensors

func.func @layer(
    %x: tensor<?x64xbf16> {moe.name = "hidden_states"},
    %router: tensor<16x64xbf16> {
      moe.name = "gate",
      moe.checkpoint = ["model.layers.{layer}.mlp.gate.weight"]},
    %w1: tensor<16x64x64xbf16> {
      moe.name = "gate_up",
      moe.checkpoint = ["model.layers.{layer}.mlp.experts.{expert}.gate_proj.weight",
                        "model.layers.{layer}.mlp.experts.{expert}.up_proj.weight"]},
    %w2: tensor<16x64x32xbf16> {
      moe.name = "down",
      moe.checkpoint = ["model.layers.{layer}.mlp.experts.{expert}.down_proj.weight"]})
    -> tensor<?x64xbf16> attributes {moe.layer = 1} {
  %logits = moe.matmul %x, %router
      : tensor<?x64xbf16>, tensor<16x64xbf16> -> tensor<?x16xf32>
  %ids, %weights = moe.route softmax %logits top 4 renormalize(0.0)
      : tensor<?x16xf32> -> tensor<?x4xi32>, tensor<?x4xf32>
  %rows, %plan = moe.dispatch %x, %ids
      : tensor<?x64xbf16>, tensor<?x4xi32> -> tensor<?x64xbf16>, !moe.plan<4 of 16>
  %gate_up = moe.expert_matmul %rows, %w1 by %plan
      : tensor<?x64xbf16>, tensor<16x64x64xbf16>, !moe.plan<4 of 16> -> tensor<?x64xf32>
  %hidden = moe.activation stacked %gate_up : tensor<?x64xf32> -> tensor<?x32xbf16> {
  ^bb0(%gate: f32, %up: f32):
    %exp = math.exp %gate : f32
    %softplus = math.log1p %exp : f32
    %tanh = math.tanh %softplus : f32
    %mish = arith.mulf %gate, %tanh : f32
    %low = arith.constant -2.0 : f32
    %high = arith.constant 2.0 : f32
    %clamped = math.clampf %up to [%low, %high] : f32
    %product = arith.mulf %mish, %clamped : f32
    moe.yield %product
  }
  %down = moe.expert_matmul %hidden, %w2 by %plan
      : tensor<?x32xbf16>, tensor<16x64x32xbf16>, !moe.plan<4 of 16> -> tensor<?x64xbf16>
  %output = moe.combine %down, %weights by %plan
      : tensor<?x64xbf16>, tensor<?x4xf32>, !moe.plan<4 of 16> -> tensor<?x64xbf16>
  return %output : tensor<?x64xbf16>
}
