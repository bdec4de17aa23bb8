//===- Families.cpp - The model families, as data -------------------------===//

#include "Families.h"

using namespace mlir;
using namespace mlir::moe;

using Integer = Family::Integer;
using Text = Setting<StringRef>;

namespace {
/// The defaults of the sizes that every family has.
struct Sizes {
  int64_t layers;
  int64_t hidden;
  int64_t intermediate;
  int64_t experts;
  int64_t topK;
};
} // namespace

/// Names a family, or one that differs from `family` in little but its sizes.
static Family derive(Family family, StringRef modelType, Sizes sizes) {
  family.modelType = modelType;
  family.layers.count = {{"num_hidden_layers"}, sizes.layers};
  family.hiddenSize.fallback = sizes.hidden;
  family.intermediateSize.fallback = sizes.intermediate;
  family.numExperts.fallback = sizes.experts;
  family.topK.fallback = sizes.topK;
  return family;
}

/// Softmax, then top-k, and nothing else.
static Family describePlain() {
  Family family;
  family.hiddenSize.keys = {"hidden_size"};
  family.intermediateSize.keys = {"intermediate_size"};
  family.numExperts.keys = {"num_local_experts", "num_experts"};
  family.topK.keys = {"num_experts_per_tok"};
  return family;
}

static Family describeOlmoe() {
  Family family = derive(describePlain(), "olmoe", {16, 2048, 2048, 64, 8});
  family.numExperts.keys = {"num_experts", "num_local_experts"};
  return family;
}

static Family describeMixtral() {
  Family family = derive(describePlain(), "mixtral", {32, 4096, 14336, 8, 2});
  family.tensors.block = "{block_sparse_moe|mlp}.";
  family.tensors.experts.front() = {
      "experts.{expert}.", {"w1.weight", "w3.weight"}, "w2.weight"};
  family.renormalize = Setting<bool>::fixed(true);
  return family;
}

static Family describeMinimaxM2() {
  Family family =
      derive(describeMixtral(), "minimax_m2", {62, 3072, 1536, 256, 8});
  family.tensors.gateBias = "e_score_correction_bias";
  family.hasF32Gate = true;
  family.score = Text::fixed("sigmoid");
  return family;
}

static Family describeGraniteMoe() {
  Family family =
      derive(describePlain(), "granitemoe", {32, 4096, 11008, 8, 2});
  family.tensors.block = "block_sparse_moe.";
  family.tensors.gate = "router.{layer.|}weight";
  family.tensors.experts.front() = {
      "", {"input_linear.weight"}, "output_linear.weight"};
  family.choosesByLogits = true;
  family.renormalize = Setting<bool>::fixed(false);
  return family;
}

static Family describeGptOss() {
  Family family = derive(describePlain(), "gpt_oss", {36, 2880, 2880, 128, 4});
  family.tensors.gate = "router.weight";
  family.tensors.routerBias = "router.bias";
  family.tensors.experts = {{"experts.", {"gate_up_proj"}, "down_proj"}};
  family.tensors.isTransposed = true;
  family.gating = Gating::Interleaved;
  family.activation = Text::fixed("quick_gelu");
  family.limit = Setting<float>::fixed(7);
  family.upOffset = 1;
  family.swigluAlpha = 1.702;
  family.hasExpertBias = true;
  family.choosesByLogits = true;
  family.renormalize = Setting<bool>::fixed(false);
  return family;
}

static Family describeLlama4() {
  Family family =
      derive(describePlain(), "llama4_text", {48, 5120, 8192, 16, 1});
  family.tensors.block = "feed_forward.";
  family.tensors.gate = "router.weight";
  family.tensors.experts = {{"experts.", {"gate_up_proj"}, "down_proj"},
                            {"experts.{expert}."}};
  family.tensors.isTransposed = true;
  family.tensors.shared.prefix = "shared_expert.";
  family.layers.sparseLayersKey = "moe_layers";
  family.layers.step = {{"interleave_moe_layer_step"}, 1};
  family.score = Text::fixed("sigmoid");
  family.choosesByLogits = true;
  family.renormalize = Setting<bool>::fixed(false);
  family.weightsInput = true;
  family.numSharedExperts = Integer::fixed(1);
  return family;
}

static Family describeErnie() {
  Family family =
      derive(describePlain(), "ernie4_5_moe", {28, 2560, 1536, 64, 6});
  family.tensors.gateBias = "{|gate.}moe_statics.e_score_correction_bias";
  family.tensors.shared.prefix = "shared_experts.";
  family.layers.firstSparse = {{"moe_layer_start_index"}, 1};
  family.layers.lastSparse = {{"moe_layer_end_index"}, -1};
  family.layers.step = {{"moe_layer_interval"}, 1};
  family.intermediateSize.keys = {"moe_intermediate_size"};
  family.numExperts.keys = {"moe_num_experts", "num_experts"};
  family.hasDenseBias = {{"use_bias"}, false, /*ifNull=*/false};
  family.hasF32Gate = true;
  family.topK.keys = {"moe_k", "num_experts_per_tok"};
  family.renormalize = Setting<bool>::fixed(true);
  family.epsilon = {{"moe_norm_min"}, 1e-12F};
  family.clampsSum = true;
  family.numSharedExperts = {{"moe_num_shared_experts"}, 2};
  return family;
}

//===----------------------------------------------------------------------===//
// Qwen
//===----------------------------------------------------------------------===//

static Family describeQwen3Moe() {
  Family family = derive(describeOlmoe(), "qwen3_moe", {24, 2048, 768, 128, 8});
  family.layers.step = {{"decoder_sparse_step"}, 1};
  family.layers.denseLayersKey = "mlp_only_layers";
  family.intermediateSize.keys = {"moe_intermediate_size"};
  return family;
}

static Family describeQwen2Moe() {
  Family family =
      derive(describeQwen3Moe(), "qwen2_moe", {24, 2048, 1408, 60, 4});
  family.tensors.shared.prefix = "shared_expert.";
  family.tensors.sharedGate = "shared_expert_gate.weight";
  family.numSharedExperts = Integer::fixed(1);
  family.sharedSize = {{"shared_expert_intermediate_size"}, 5632};
  return family;
}

static Family describeQwen3Next() {
  Family family =
      derive(describeQwen2Moe(), "qwen3_next", {48, 2048, 512, 512, 10});
  family.renormalize.fallback = true;
  family.sharedSize = {{"shared_expert_intermediate_size"}, 512};
  return family;
}

static Family describeQwen35() {
  Family family =
      derive(describeQwen3Next(), "qwen3_5_moe_text", {40, 2048, 512, 256, 8});
  family.tensors.root = "model.{|language_model.}layers.{layer}.";
  family.layers.step = Integer::fixed(1);
  family.layers.denseLayersKey = "";
  family.renormalize = Setting<bool>::fixed(true);
  return family;
}

//===----------------------------------------------------------------------===//
// DeepSeek, and those that route like it
//===----------------------------------------------------------------------===//

static Family describeDeepseekV3() {
  Family family =
      derive(describePlain(), "deepseek_v3", {61, 7168, 2048, 256, 8});
  family.tensors.gateBias = "gate.e_score_correction_bias";
  family.tensors.shared.prefix = "shared_experts.";
  family.layers.firstSparse = {{"first_k_dense_replace"}, 3, /*ifNull=*/0};
  family.intermediateSize.keys = {"moe_intermediate_size"};
  family.numExperts.keys = {"n_routed_experts", "num_local_experts"};
  family.score = Text::fixed("sigmoid");
  family.numGroups = {{"n_group"}, 8, /*ifNull=*/1};
  family.keptGroups = {{"topk_group"}, 4};
  family.groupTop = 2;
  family.topKMethod = Text::fixed("noaux_tc");
  family.renormalize = {{"norm_topk_prob"}, true, /*ifNull=*/false};
  family.epsilon = Setting<float>::fixed(1e-20F);
  family.routedScale = {{"routed_scaling_factor"}, 2.5F};
  family.numSharedExperts = {{"n_shared_experts"}, 1, /*ifNull=*/0};
  return family;
}

static Family describeKimiK2() {
  Family family = describeDeepseekV3();
  family.sameAs = family.modelType;
  family.modelType = "kimi_k2";
  return family;
}

static Family describeGlm4Moe() {
  Family family =
      derive(describeDeepseekV3(), "glm4_moe", {46, 4096, 1408, 128, 8});
  family.layers.firstSparse.fallback = 1;
  family.numGroups.fallback = 1;
  family.keptGroups.fallback = 1;
  family.routedScale.fallback = 1;
  return family;
}

static Family describeGlmMoeDsa() {
  Family family =
      derive(describeGlm4Moe(), "glm_moe_dsa", {78, 6144, 2048, 256, 8});
  family.layers.lists = {{{"mlp_layer_types"}, "sparse", "", {"dense"}}};
  family.layers.firstSparse.fallback = 3;
  family.unusedKeys = {"mlp_bias"};
  family.numExperts.keys.push_back("num_experts");
  family.routedScale.fallback = 2.5F;
  return family;
}

static Family describeDeepseekV2() {
  Family family =
      derive(describeGlm4Moe(), "deepseek_v2", {32, 4096, 1407, 64, 0});
  family.tensors.gateBias = "";
  family.layers.firstSparse.fallback = 0;
  family.numExperts.keys = {"n_routed_experts", "num_experts"};
  family.hasDenseBias = {{"mlp_bias"}, false};
  family.score = Text::fixed("softmax");
  family.keptGroups.fallback = 0;
  family.groupTop = 1;
  family.topKMethod = {{"topk_method"}, "greedy"};
  family.renormalize.fallback = false;
  family.renormalizesOrScales = true;
  family.numSharedExperts.fallback = 2;
  return family;
}

static Family describeDeepseekV4() {
  Family family =
      derive(describeDeepseekV3(), "deepseek_v4", {43, 4096, 2048, 256, 6});
  family.tensors.root = "{model.|}layers.{layer}.";
  family.tensors.block = "{ffn|mlp}.";
  family.tensors.gateBias = "gate.{bias|e_score_correction_bias}";
  family.tensors.idTable = "gate.tid2eid";
  family.tensors.experts.front() = {
      "experts.{expert}.", {"w1.weight", "w3.weight"}, "w2.weight"};
  family.tensors.shared = {"shared_experts.",
                           {"{w1|gate_proj}.weight", "{w3|up_proj}.weight"},
                           "{w2|down_proj}.weight"};
  family.layers.lists = {{{"mlp_layer_types"}, "moe", "hash_moe"}};
  family.layers.firstSparse = Integer::fixed(0);
  family.layers.numTableLayers = {{"num_hash_layers"}, 3, /*ifNull=*/3};
  family.unusedKeys = {"expert_dtype"};
  family.vocabularySize = {{"vocab_size"}, 129280};
  family.limit = {{"swiglu_limit"}, 10};
  family.hasDenseBias = {{"mlp_bias"}, false};
  family.score = {{"scoring_func"}, "sqrtsoftplus"};
  // DeepSeek's code does not renormalise a softmax, and engines do.
  family.scores = {"sigmoid", "sqrtsoftplus"};
  family.numGroups = Integer::fixed(1);
  family.keptGroups = Integer::fixed(1);
  family.renormalize = Setting<bool>::fixed(true);
  family.routedScale.fallback = 1.5F;
  family.numSharedExperts = Integer::fixed(1);
  return family;
}

static Family describeNemotronH() {
  Family family =
      derive(describeGlm4Moe(), "nemotron_h", {0, 4096, 7688, 8, 2});
  family.tensors.root = "{backbone|model}.layers.{layer}.";
  family.tensors.block = "mixer.";
  family.tensors.experts = {{"experts.{expert}.", {"up_proj.weight"}},
                            {"experts.", {"up_proj"}, "down_proj"}};
  family.tensors.shared.gateUp = {"up_proj.weight"};
  family.tensors.latentIn = "fc1_latent_proj.weight";
  family.tensors.latentOut = "fc2_latent_proj.weight";
  family.layers = {};
  family.layers.lists = {
      {{"layers_block_type", "layer_types"},
       "moe",
       "",
       {"linear_attention", "full_attention", "mlp", "mamba", "attention"}},
      {{"hybrid_override_pattern"}, "E", "", {"M", "*", "-"}}};
  family.hasF32Gate = true;
  family.latentSize = {{"moe_latent_size"}, 0, /*ifNull=*/0};
  family.gating = std::nullopt;
  family.activation = {{"mlp_hidden_act"}, "relu2"};
  family.hasDenseBias = {{"mlp_bias"}, false};
  family.numSharedExperts = Integer::fixed(1);
  family.sharedSize = {{"moe_shared_expert_intermediate_size"}, 7688};
  family.sharedIsOptional = false;
  return family;
}

ArrayRef<Family> moe::getFamilies() {
  static const Family families[] = {
      describeDeepseekV2(), describeDeepseekV3(), describeDeepseekV4(),
      describeErnie(),      describeGlm4Moe(),    describeGlmMoeDsa(),
      describeGptOss(),     describeGraniteMoe(), describeKimiK2(),
      describeLlama4(),     describeMinimaxM2(),  describeMixtral(),
      describeNemotronH(),  describeOlmoe(),      describeQwen2Moe(),
      describeQwen35(),     describeQwen3Moe(),   describeQwen3Next(),
  };
  return families;
}

ArrayRef<Wrapper> moe::getWrappers() {
  static constexpr Wrapper kWrappers[] = {
      // transformers 5.17 saves "blocks" where the publisher has "layers".
      {"kimi_k25", "deepseek_v3",
       "{language_model.model|model.language_model}.{layers|blocks}.{layer}."},
      {"llama4", "llama4_text", "language_model.model.layers.{layer}."},
      {"qwen3_5_moe", "qwen3_5_moe_text",
       "model.language_model.layers.{layer}."},
  };
  return kWrappers;
}
