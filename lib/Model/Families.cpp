//===- Families.cpp - The model families, as data -------------------------===//

#include "Families.h"

#include "llvm/Support/MathExtras.h"

#include <utility>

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

/// Names `family` as another publisher does.
static Family rename(Family family, StringRef modelType) {
  family.sameAs = std::exchange(family.modelType, modelType);
  return family;
}

/// Lets `mlp_layer_types` say which layers have experts. Without it, all do but
/// the first few.
static Family withLayerTypes(Family family, int64_t numDense) {
  family.layers.lists = {{{"mlp_layer_types"}, "sparse", "", {"dense"}},
                         {{"moe_layer_freq"}, "1", "", {"0"}}};
  family.layers.firstSparse = {
      {"first_k_dense_replace"}, numDense, /*ifNull=*/0};
  return family;
}

/// Adds one shared expert, with a size of its own.
static void addSharedExpert(Family &family, StringRef prefix, StringRef sizeKey,
                            int64_t size) {
  family.tensors.shared.prefix = prefix;
  family.numSharedExperts = Integer::fixed(1);
  family.sharedSize = {{sizeKey}, size};
}

/// For routed experts that ignore `hidden_act` in transformers alone.
static void fixToSilu(Family &family) {
  family.activation = Text::fixed("silu");
  family.fixedKeys.emplace_back("hidden_act", "silu");
}

/// Gives each layer limits of its own, for the gate's after its activation.
static void addLayerLimits(Family &family, SmallVector<StringRef, 3> routedKeys,
                           SmallVector<StringRef, 3> sharedKeys) {
  family.limit = {std::move(routedKeys), 0, /*ifNull=*/0, /*isPerLayer=*/true};
  family.sharedLimit = {std::move(sharedKeys), 0, /*ifNull=*/0,
                        /*isPerLayer=*/true};
  family.limitsActivated = true;
}

/// Quantisers that save a tensor for each expert use transformers' names.
static ExpertNames nameByNumber(StringRef prefix = "experts.{expert}.") {
  return {prefix,
          {"{w1|gate_proj}.weight", "{w3|up_proj}.weight"},
          "{w2|down_proj}.weight"};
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
  family.tensors.experts.front() = nameByNumber();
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
  // A shared expert lies beside the block.
  family.tensors.block = "";
  family.tensors.gate = "block_sparse_moe.router.{layer.|}weight";
  family.tensors.experts = {
      {"block_sparse_moe.", {"input_linear.weight"}, "output_linear.weight"},
      {"block_sparse_moe.experts.", {"gate_up_proj"}, "down_proj"},
      {"block_sparse_moe.experts.{expert}."}};
  family.choosesByLogits = true;
  family.renormalize = Setting<bool>::fixed(false);
  return family;
}

static Family describeGraniteShared(StringRef modelType, int64_t sharedSize) {
  Family family = describeGraniteMoe();
  family.modelType = modelType;
  family.tensors.shared = {"", {"input_linear.weight"}, "output_linear.weight"};
  addSharedExpert(family, "shared_mlp.", "shared_intermediate_size",
                  sharedSize);
  return family;
}

static Family describeGptOss() {
  Family family = derive(describePlain(), "gpt_oss", {36, 2880, 2880, 128, 4});
  family.tensors.gate = "router.weight";
  family.tensors.routerBias = "router.bias";
  family.tensors.experts = {{"experts.", {"gate_up_proj"}, "down_proj"},
                            {"experts.{|experts.}{expert}."}};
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

static Family describePrivacyFilter() {
  Family family =
      derive(describeGptOss(), "openai_privacy_filter", {8, 640, 640, 128, 4});
  family.gating = Gating::Stacked;
  family.limit = {{"swiglu_limit"}, 7};
  return family;
}

static Family describeAria() {
  Family family = derive(describePlain(), "aria_text", {32, 4096, 4096, 8, 2});
  family.tensors.gate = "router.weight";
  family.tensors.experts = {
      {"experts.", {"{fc1.weight|gate_up_proj}"}, "{fc2.weight|down_proj}"}};
  family.tensors.isTransposed = true;
  family.tensors.shared.prefix = "shared_experts.";
  family.numExperts.keys = {"moe_num_experts"};
  fixToSilu(family);
  family.hasDenseBias = {{"mlp_bias"}, false};
  family.choosesByLogits = true;
  family.topK.keys = {"moe_topk"};
  family.renormalize = Setting<bool>::fixed(false);
  family.numSharedExperts = {{"moe_num_shared_experts"}, 2};
  return family;
}

static Family describeCohere2() {
  Family family = withLayerTypes(
      derive(describeOlmoe(), "cohere2_moe", {40, 8192, 22528, 8, 2}), 0);
  family.tensors.shared.prefix = "shared_experts.";
  family.score = {{"expert_selection_fn"}, "softmax"};
  family.choosesByLogits = true;
  family.renormalize.fallback = true;
  family.numSharedExperts = {{"num_shared_experts"}, 0};
  family.sharedCombination = {{"shared_expert_combination_strategy"},
                              "average"};
  return family;
}

static Family describeHunyuan() {
  Family family =
      derive(describeOlmoe(), "hunyuan_v1_moe", {32, 4096, 11008, 1, 1});
  family.tensors.gate = "gate.wg.weight";
  family.tensors.shared.prefix = "shared_mlp.";
  family.fixedKeys = {{"use_mixed_mlp_moe", true},
                      {"moe_layer_num_skipped", 0}};
  family.intermediateSize.keys.push_back("moe_intermediate_size");
  family.hasF32Gate = true;
  family.topK.keys = {"moe_topk", "num_experts_per_tok"};
  family.renormalize = Setting<bool>::fixed(true);
  family.numSharedExperts = {{"num_shared_expert"}, 1};
  for (Integer *setting : {&family.intermediateSize, &family.numExperts,
                           &family.topK, &family.numSharedExperts})
    setting->isPerLayer = true;
  return family;
}

static Family describeJamba() {
  Family family = derive(describeOlmoe(), "jamba", {32, 4096, 14336, 16, 2});
  family.tensors.block = "feed_forward.";
  family.tensors.gate = "router.weight";
  family.layers.step = {{"expert_layer_period"}, 2};
  family.layers.offset = {{"expert_layer_offset"}, 1};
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
  addSharedExpert(family, "shared_expert.", "shared_expert_intermediate_size",
                  5632);
  family.tensors.sharedGate = "shared_expert_gate.weight";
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

static Family describeQwen3Vl() {
  Family family =
      derive(describeQwen3Moe(), "qwen3_vl_moe_text", {24, 2048, 1408, 60, 4});
  // The publisher's stacked matrices are transposed, and transformers' are not.
  auto &layouts = family.tensors.experts;
  layouts.insert(layouts.begin(), ExpertNames(layouts.back()));
  family.tensors.isTransposed = true;
  family.renormalize = Setting<bool>::fixed(true);
  return family;
}

static Family describeQwen3Omni() {
  Family family = derive(describeQwen3Moe(), "qwen3_omni_moe_text",
                         {28, 2048, 768, 128, 8});
  family.renormalize.fallback = true;
  return family;
}

static Family describeQwen4(StringRef modelType) {
  Family family = derive(describeQwen35(), modelType, {40, 2048, 512, 512, 10});
  family.renormalize = {{"norm_topk_prob"}, true, /*ifNull=*/false};
  return family;
}

static Family describeMellum() {
  Family family = withLayerTypes(
      derive(describeOlmoe(), "mellum", {28, 2304, 896, 64, 8}), 0);
  family.intermediateSize.keys = {"moe_intermediate_size"};
  family.renormalize.fallback = true;
  return family;
}

static Family describeLaraMini() {
  Family family = derive(describeOlmoe(), "lara_mini", {34, 1024, 512, 128, 4});
  family.intermediateSize.keys = {"moe_intermediate_size"};
  family.renormalize.fallback = true;
  addSharedExpert(family, "shared_expert.", "shared_expert_intermediate_size",
                  512);
  return family;
}

static Family describeFlint() {
  Family family = derive(describeQwen3Moe(), "flint", {49, 2048, 512, 256, 6});
  family.layers.numDenseIfUnlisted = 2;
  family.score = Text::fixed("sigmoid");
  family.renormalize.fallback = true;
  addSharedExpert(family, "shared_expert.", "shared_expert_intermediate_size",
                  1024);
  return family;
}

static Family describeKolibri(StringRef modelType, int64_t numDense) {
  Family family = derive(describeOlmoe(), modelType, {50, 2560, 512, 384, 6});
  family.tensors.block = "";
  family.tensors.gate = "mlp.gate.weight";
  family.tensors.gateBias =
      "{moe.router.expert_bias|mlp.gate.e_score_correction_bias}";
  family.tensors.experts = {{"mlp.experts.{expert}."},
                            {"mlp.experts.", {"gate_up_proj"}, "down_proj"}};
  if (numDense > 0)
    family.layers.denseLayersKey = "mlp_only_layers";
  family.layers.numDenseIfUnlisted = numDense;
  family.intermediateSize.keys = {"moe_intermediate_size"};
  family.score = Text::fixed("sigmoid");
  family.choosesByLogits = true;
  addSharedExpert(family, "mlp.shared_experts.",
                  "shared_expert_intermediate_size", 512);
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
  family.layers.numPredictionLayers = {
      {"num_nextn_predict_layers"}, 0, /*ifNull=*/0};
  family.intermediateSize.keys = {"moe_intermediate_size"};
  family.numExperts.keys = {"n_routed_experts", "num_local_experts"};
  family.score = Text::fixed("sigmoid");
  family.numGroups = {{"n_group"}, 8, /*ifNull=*/1};
  family.keptGroups = {{"topk_group"}, 4};
  family.groupTop = 2;
  family.topKMethod = Text::fixed("noaux_tc");
  family.renormalize = {{"norm_topk_prob"}, true, /*ifNull=*/false};
  family.epsilon = Setting<float>::fixed(1e-20F);
  family.routedScale = {{"routed_scaling_factor"}, 2.5F, /*ifNull=*/1};
  family.numSharedExperts = {{"n_shared_experts"}, 1, /*ifNull=*/0};
  return family;
}

/// DeepSeek-V3's block, by default without groups.
static Family deriveUngrouped(StringRef modelType, Sizes sizes, float scale,
                              int64_t numDense) {
  Family family =
      withLayerTypes(derive(describeDeepseekV3(), modelType, sizes), numDense);
  family.numGroups.fallback = family.keptGroups.fallback = 1;
  family.routedScale.fallback = scale;
  return family;
}

/// For those that have no keys for groups or renormalisation.
static void fixRouting(Family &family, float epsilon) {
  family.numGroups = family.keptGroups = Integer::fixed(1);
  family.renormalize = Setting<bool>::fixed(true);
  family.epsilon = Setting<float>::fixed(epsilon);
}

static Family describeDeepseekV32() {
  Family family = withLayerTypes(describeDeepseekV3(), 3);
  family.modelType = "deepseek_v32";
  family.unusedKeys = {"mlp_bias"};
  family.numExperts.keys.push_back("num_experts");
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
      deriveUngrouped("glm_moe_dsa", {78, 6144, 2048, 256, 8}, 2.5F, 3);
  family.unusedKeys = {"mlp_bias"};
  family.numExperts.keys.push_back("num_experts");
  return family;
}

static Family describeGlm5Next() {
  Family family =
      deriveUngrouped("glm5_next_text", {45, 4096, 2048, 288, 8}, 2.5F, 3);
  fixToSilu(family);
  family.limit = {{"swiglu_limit"}, 10};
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

static Family describeOcr(StringRef modelType, Sizes sizes, int64_t numDense) {
  return withLayerTypes(derive(describeDeepseekV2(), modelType, sizes),
                        numDense);
}

static Family describeDeepseekV4() {
  Family family =
      derive(describeDeepseekV3(), "deepseek_v4", {43, 4096, 2048, 256, 6});
  family.tensors.root = "{model.|}layers.{layer}.";
  family.tensors.block = "{ffn|mlp}.";
  family.tensors.gateBias = "gate.{bias|e_score_correction_bias}";
  family.tensors.idTable = "gate.tid2eid";
  family.tensors.experts.front() = nameByNumber();
  family.tensors.shared = nameByNumber("shared_experts.");
  family.layers.lists = {{{"mlp_layer_types"}, "moe", "hash_moe"}};
  family.layers.firstSparse = family.layers.numPredictionLayers =
      Integer::fixed(0);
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

static Family describeAfmoe() {
  Family family =
      derive(describeDeepseekV3(), "afmoe", {32, 2048, 1408, 64, 6});
  family.tensors.gate = "router.gate.weight";
  family.tensors.gateBias = "expert_bias";
  family.layers.firstSparse = {{"num_dense_layers"}, 1};
  family.numExperts.keys = {"num_experts"};
  fixRouting(family, 1e-20F);
  family.routedScale = {{"route_scale"}, 1};
  family.numSharedExperts = {{"num_shared_experts"}, 2};
  return family;
}

static Family describeAxk2() {
  Family family = deriveUngrouped("axk2", {48, 2048, 512, 128, 8}, 2.5F, 1);
  // Its rejected groups score 0, and so beat an expert with a negative bias.
  family.numGroups = family.keptGroups = Integer::fixed(1);
  return family;
}

/// DeepSeek-V3's block, in the keys of Ant Group's and Moonshot's models.
static Family withLingKeys(Family family) {
  family.numExperts.keys = {"num_experts", "num_local_experts"};
  family.topK.keys.push_back("num_experts_per_token");
  family.numGroups.keys.push_back("num_expert_group");
  family.renormalize.keys.push_back("moe_renormalize");
  family.numSharedExperts.keys.push_back("num_shared_experts");
  return family;
}

static Family describeBailingHybrid() {
  Family family = withLingKeys(withLayerTypes(
      derive(describeDeepseekV3(), "bailing_hybrid", {42, 2560, 768, 512, 8}),
      2));
  family.tensors.gateBias = "gate.{expert_bias|e_score_correction_bias}";
  addLayerLimits(family, {"expert_swiglu_limit_list", "swiglu_limits"},
                 {"share_expert_swiglu_limit_list", "swiglu_limits_shared"});
  return family;
}

/// transformers lacks this one, so it follows vLLM, and has no default sizes.
static Family describeBailing() {
  Family family = withLingKeys(derive(describeGlm4Moe(), "bailing_moe", {}));
  family.tensors.gateBias = "gate.expert_bias";
  family.layers.firstSparse.fallback = 0;
  family.score = {{"score_function"}, "softmax"};
  // With a softmax it has no bias, and scores its groups another way.
  family.scores = {"sigmoid"};
  return family;
}

static Family describeKimiLinear() {
  Family family = withLingKeys(
      deriveUngrouped("kimi_linear", {27, 2304, 1024, 256, 8}, 2.446F, 1));
  family.tensors.block = "{block_sparse_moe|mlp}.";
  family.tensors.experts.front() = nameByNumber();
  family.tensors.latentIn = "routed_expert_down_proj.weight";
  family.tensors.latentOut = "routed_expert_up_proj.weight";
  family.latentSize = {{"routed_expert_hidden_size"}, 0, /*ifNull=*/0};
  family.norms = {{NormPlace::RoutedOutput,
                   "{block_sparse_moe|mlp}.routed_expert_norm.weight",
                   Gain::Plain,
                   {{"rms_norm_eps"}, 1e-5F},
                   {{"latent_moe_use_norm"}, false, /*ifNull=*/false}}};
  return family;
}

static Family describeBeam() {
  Family family = withLayerTypes(
      derive(describeDeepseekV3(), "beam", {52, 5120, 2560, 256, 8}), 3);
  family.numExperts.keys = {"num_experts"};
  family.numSharedExperts = Integer::fixed(0);
  return family;
}

static Family describeDots1() {
  Family family = derive(describeGlm4Moe(), "dots1", {62, 4608, 1408, 0, 0});
  family.layers.firstSparse.fallback = 0;
  family.renormalize.fallback = false;
  family.numSharedExperts.fallback = 0;
  return family;
}

static Family describeDots3() {
  Family family =
      deriveUngrouped("dots3_note_text", {46, 5120, 1536, 256, 8}, 1, 1);
  family.unusedKeys = {"mlp_bias"};
  family.sharedSize = {{"shared_experts_intermediate_size"}, 1536};
  return family;
}

static Family describeExaone() {
  Family family =
      deriveUngrouped("exaone_moe", {32, 4096, 1024, 64, 8}, 2.5F, 1);
  family.tensors.gateBias = "{|gate.}e_score_correction_bias";
  family.numExperts.keys = {"num_experts"};
  family.numSharedExperts.keys = {"num_shared_experts"};
  return family;
}

static Family describeHyV3() {
  Family family = deriveUngrouped("hy_v3", {80, 4096, 1536, 192, 8}, 2.826F, 1);
  family.tensors.gate = "{router.|}gate.weight";
  family.tensors.gateBias = "{expert_bias|e_score_correction_bias}";
  family.tensors.shared.prefix = "{shared_mlp|shared_experts}.";
  family.intermediateSize.keys.push_back("expert_hidden_dim");
  family.numExperts.keys = {"num_experts", "num_local_experts"};
  family.hasDenseBias = {{"mlp_bias"}, false};
  fixRouting(family, 1e-20F);
  family.routedScale.keys = {"router_scaling_factor"};
  family.numSharedExperts.keys = {"num_shared_experts"};
  return family;
}

static Family describeHyV4(StringRef modelType, Sizes sizes) {
  Family family = deriveUngrouped(modelType, sizes, 2.827F, 1);
  family.tensors.shared.gateUp.front() = "{gate_proj|linear_gate}.weight";
  fixToSilu(family);
  family.limit = {{"swiglu_limit"}, 10};
  family.sharedLimit = Setting<float>::fixed(0);
  return family;
}

static Family describeLaguna() {
  Family family = deriveUngrouped("laguna", {40, 2048, 512, 256, 8}, 1, 1);
  family.tensors.gateBias = "{experts|gate}.e_score_correction_bias";
  family.numExperts.keys = {"num_experts"};
  family.logitCap = {{"moe_router_logit_softcapping"}, 0};
  fixRouting(family, 0);
  family.routedScale.keys = {"moe_routed_scaling_factor"};
  addSharedExpert(family, "shared_expert{|s}.",
                  "shared_expert_intermediate_size", 512);
  return family;
}

static Family describeLfm2() {
  Family family =
      derive(describeDeepseekV3(), "lfm2_moe", {32, 2048, 1792, 32, 4});
  family.tensors.block = "feed_forward.";
  family.tensors.gateBias = "expert_bias";
  family.tensors.experts.front() = nameByNumber();
  family.layers.firstSparse = {{"num_dense_layers"}, 2};
  family.numExperts.keys = {"num_experts"};
  fixToSilu(family);
  family.hasGateBias = {{"use_expert_bias"}, true};
  family.numGroups = family.keptGroups = Integer::fixed(1);
  family.epsilon = Setting<float>::fixed(1e-6F);
  family.routedScale.fallback = 1;
  family.numSharedExperts = Integer::fixed(0);
  return family;
}

static Family describeMimo() {
  Family family =
      deriveUngrouped("mimo_v2_flash", {48, 4096, 2048, 256, 8}, 1, 1);
  family.numSharedExperts = Integer::fixed(0);
  return family;
}

static Family describeMinimaxM3() {
  Family family =
      withLayerTypes(derive(describeMinimaxM2(), "minimax_m3_vl_text",
                            {60, 6144, 3072, 128, 4}),
                     0);
  family.tensors.gateBias = "{|gate.}e_score_correction_bias";
  family.tensors.sharedGateUp = "gate_up_proj.weight";
  family.activation = Text::fixed("quick_gelu");
  family.limit = {{"swiglu_limit"}, 7};
  family.upOffset = 1;
  family.swigluAlpha = 1.702;
  family.hasF32Gate = false;
  family.routedScale = {{"routed_scaling_factor"}, 2};
  addSharedExpert(family, "shared_experts.", "shared_intermediate_size", 3072);
  return family;
}

static Family describeMistral4() {
  Family family =
      derive(describeGlm4Moe(), "mistral4", {36, 4096, 2048, 128, 4});
  family.tensors.gateBias = "";
  family.layers.firstSparse.fallback = 0;
  family.score = Text::fixed("softmax");
  return family;
}

static Family describeMistralLarge4() {
  Family family =
      withLayerTypes(derive(describeMistral4(), "mistral_large4_text",
                            {72, 6144, 6144, 128, 4}),
                     1);
  family.tensors.block = "{mlp.|}";
  family.tensors.experts.front() = nameByNumber();
  family.tensors.shared = nameByNumber("shared_experts.");
  family.renormalize = Setting<bool>::fixed(true);
  return family;
}

static Family describeSolarOpen() {
  Family family =
      derive(describeGlm4Moe(), "solar_open", {48, 4096, 1280, 128, 8});
  family.layers.firstSparse = Integer::fixed(0);
  return family;
}

static Family describeStep() {
  Family family = deriveUngrouped("step3p5", {45, 4096, 1280, 288, 8}, 1, 3);
  family.tensors.block = "";
  family.tensors.gate = "{moe|mlp}.gate.weight";
  family.tensors.gateBias =
      "{moe.router_bias|mlp.gate.e_score_correction_bias}";
  family.tensors.experts = {{"moe."},
                            {"mlp.experts.", {"gate_up_proj"}, "down_proj"},
                            {"{moe|mlp}.experts.{expert}."}};
  family.layers.sparseLayersKey = "moe_layers_enum";
  family.layers.numPredictionLayers = Integer::fixed(0);
  family.numExperts.keys = {"moe_num_experts", "n_routed_experts",
                            "num_experts"};
  addLayerLimits(family, {"swiglu_limits"}, {"swiglu_limits_shared"});
  family.hasDenseBias = {{"mlp_bias"}, false};
  family.topK.keys.push_back("moe_top_k");
  fixRouting(family, 0);
  family.routedScale.keys = {"moe_router_scaling_factor"};
  addSharedExpert(family, "{share_expert|mlp.shared_experts}.",
                  "share_expert_dim", 1280);
  family.sharedSize->keys.push_back("share_expert_dims");
  return family;
}

//===----------------------------------------------------------------------===//
// Blocks with norms, or with a routing of their own
//===----------------------------------------------------------------------===//

static Family describeAxk1() {
  Family family = withLayerTypes(
      derive(describeDeepseekV3(), "axk1", {61, 7168, 2048, 192, 8}), 1);
  family.norms = {{NormPlace::Output, "{|mlp.}post_mlp_layernorm.weight"}};
  return family;
}

static Family describeDbrx() {
  Family family = derive(describePlain(), "dbrx", {24, 2048, 3584, 4, 1});
  family.tensors.root = "transformer.blocks.{layer}.";
  family.tensors.block = "ffn.";
  family.tensors.gate = "router.layer.weight";
  family.tensors.experts = {{"experts.mlp.", {"w1", "v1"}, "w2"}};
  family.tensors.isFlat = true;
  family.layers.count->keys = {"n_layers"};
  family.hiddenSize.keys = {"d_model"};
  family.intermediateSize.keys = {"ffn_config.ffn_hidden_size"};
  family.numExperts.keys = {"ffn_config.moe_num_experts"};
  family.activation.keys = {"ffn_config.ffn_act_fn.name"};
  family.topK.keys = {"ffn_config.moe_top_k"};
  family.renormalize = Setting<bool>::fixed(false);
  family.normOrder = {
      {"ffn_config.moe_normalize_expert_weights"}, 1, /*ifNull=*/0};
  return family;
}

static Family describeErgo() {
  Family family = deriveUngrouped("ergo", {64, 8192, 4096, 256, 8},
                                  2 * llvm::numbers::sqrt2f, 1);
  family.tensors.root = "{|model.}layers.{layer}.";
  family.tensors.block = "";
  family.tensors.gate = "mlp.gate.linear.weight";
  family.tensors.transposedGate = "feed_forward.gate_kernel";
  family.tensors.gateBias =
      "{feed_forward.router_bias|mlp.gate.e_score_correction_bias}";
  family.tensors.experts = {
      {"{feed_forward|mlp.experts}.", {"up_proj"}, "down_proj"}};
  family.tensors.isTransposed = true;
  family.tensors.shared.gateUp = {"up_proj.weight"};
  family.tensors.storedShared = {
      "feed_forward.shared_", {"up_proj"}, "down_proj"};
  Setting<float> epsilon = {{"rms_norm_eps"}, 1e-12F};
  family.norms = {{NormPlace::ExpertOutput,
                   "{feed_forward.expert_output_norm.scale|mlp.experts.post_"
                   "expert_norm.weight}",
                   Gain::ByExpert, epsilon},
                  {NormPlace::SharedOutput,
                   "{feed_forward.shared_expert_output_norm.scale|mlp.shared_"
                   "experts.norm.weight}",
                   Gain::Plain, epsilon}};
  family.layers.firstSparse.keys = {"num_dense_blocks"};
  family.numExperts.keys = {"num_experts"};
  family.gating = std::nullopt;
  family.activation = Text::fixed("relu2");
  family.hasF32Gate = true;
  fixRouting(family, 1e-20F);
  family.routedScale.keys = {"moe_routed_scaling_factor"};
  addSharedExpert(family, "mlp.shared_experts.", "shared_intermediate_size",
                  8192);
  return family;
}

/// The block is all that lies between the residual and what is added to it.
static Family describeGemma4(StringRef modelType) {
  Family family = derive(describePlain(), modelType, {30, 2304, 0, 0, 0});
  family.tensors.block = "";
  family.tensors.gate = "router.proj.weight";
  family.tensors.expertScales = "router.per_expert_scale";
  family.norms = {
      {NormPlace::RouterInput, "router.scale", Gain::OverRoot},
      {NormPlace::RoutedInput, "pre_feedforward_layernorm_2.weight"},
      {NormPlace::RoutedOutput, "post_feedforward_layernorm_2.weight"},
      {NormPlace::SharedInput, "pre_feedforward_layernorm.weight"},
      {NormPlace::SharedOutput, "post_feedforward_layernorm_1.weight"},
      {NormPlace::Output, "post_feedforward_layernorm.weight"}};
  family.fixedKeys = {{"enable_moe_block", true},
                      {"use_double_wide_mlp", false}};
  family.intermediateSize.keys = {"moe_intermediate_size"};
  family.activation = {{"hidden_activation"}, "gelu_pytorch_tanh"};
  family.topK.keys = {"top_k_experts"};
  family.renormalize = Setting<bool>::fixed(true);
  addSharedExpert(family, "mlp.", "intermediate_size", 9216);
  return family;
}

static Family deriveInkling(StringRef modelType, Sizes sizes) {
  Family family = deriveUngrouped(modelType, sizes, 8, 0);
  family.tensors.gateBias = "gate.{bias|e_score_correction_bias}";
  family.tensors.experts.insert(family.tensors.experts.begin(),
                                {"experts.", {"w13_weight"}, "w2_weight"});
  family.tensors.alternates = true;
  family.hasF32Gate = true;
  fixRouting(family, 1e-20F);
  family.routedScale.keys = {"route_scale", "routed_scaling_factor"};
  return family;
}

static Family describeInkling() {
  Family family = deriveInkling("inkling_text", {66, 6144, 3072, 256, 6});
  family.tensors.globalScale = "gate.global_scale";
  family.tensors.shared = {
      "shared_experts.", {"gate_proj", "up_proj"}, "down_proj"};
  family.tensors.storedShared = {
      "shared_experts.", {"shared_w13_weight"}, "shared_w2_weight"};
  family.layers.firstSparse.keys = {"dense_mlp_idx"};
  family.fixedKeys = {{"shared_expert_sink", true}};
  family.denseSizeKey = "dense_intermediate_size";
  family.renormalize = Setting<bool>::fixed(false);
  family.numSharedExperts.fallback = 2;
  return family;
}

static Family describeInkling2(StringRef modelType, Sizes sizes) {
  Family family = deriveInkling(modelType, sizes);
  family.intermediateSize.keys.push_back("intermediate_size");
  family.activation = Text::fixed("situ");
  family.gateCap = {{"mlp_gate_softcap"}, 4};
  family.upCap = {{"mlp_up_softcap"}, 25};
  family.numSharedExperts = Integer::fixed(0);
  return family;
}

static Family describeJetMoe() {
  Family family =
      derive(describeGraniteMoe(), "jetmoe", {12, 2048, 5632, 8, 2});
  family.tensors.block = "mlp.";
  family.tensors.gate = "router.layer.weight";
  family.tensors.experts = {
      {"", {"input_linear.weight"}, "output_linear.weight"}};
  family.tensors.outputBias = "bias";
  family.intermediateSize.keys.push_back("ffn_hidden_size");
  family.numExperts.keys.push_back("moe_num_experts");
  family.activation.keys = {"activation_function"};
  family.topK.keys.push_back("moe_top_k");
  return family;
}

static Family describeLongcat() {
  Family family =
      derive(describePlain(), "longcat_flash", {28, 6144, 2048, 512, 12});
  family.architecture = "LongcatFlash";
  family.tensors.gate = "router.classifier.weight";
  family.tensors.gateBias = "router.e_score_correction_bias";
  family.layers.count->keys = {"num_layers"};
  family.fixedKeys = {{"router_bias", false}, {"zero_expert_type", "identity"}};
  family.intermediateSize.keys = {"expert_ffn_hidden_size"};
  family.numExperts.keys = {"n_routed_experts"};
  family.topK.keys = {"moe_topk"};
  family.numZeroExperts = {{"zero_expert_num"}, 256, /*ifNull=*/0};
  family.renormalize = Setting<bool>::fixed(false);
  family.routedScale = {{"routed_scaling_factor"}, 6};
  return family;
}

static Family describeMuseSpark() {
  Family family =
      deriveUngrouped("muse_spark_text", {62, 8192, 4096, 256, 8}, 1, 0);
  family.tensors.latentIn = "pre_expert_proj.weight";
  family.tensors.latentOut = "post_expert_proj.weight";
  family.norms = {{NormPlace::RoutedInput,
                   "mlp.pre_expert_norm.weight",
                   Gain::Centered,
                   {{"rms_norm_eps"}, 1e-5F}},
                  {NormPlace::ExpertOutput,
                   "mlp.experts.post_expert_norm.weight",
                   Gain::CenteredBefore,
                   {{"post_norm_eps"}, 1e-8F}}};
  family.latentSize = {{"moe_hidden_size"}, 4096};
  family.hasF32Gate = true;
  family.logitScale = {{"output_multiplier"}, llvm::numbers::sqrt2f / 8};
  fixRouting(family, 1e-15F);
  family.numSharedExperts = Integer::fixed(0);
  return family;
}

static Family describePhimoe() {
  Family family = derive(describeMixtral(), "phimoe", {32, 4096, 6400, 16, 2});
  family.tensors.gate = "{gate|router}.weight";
  family.fixedKeys = {{"num_experts_per_tok", 2}};
  family.choosesByLogits = true;
  family.jitter = {{"router_jitter_noise"}, 0.01F};
  family.renormalize = Setting<bool>::fixed(false);
  return family;
}

ArrayRef<Family> moe::getFamilies() {
  static const Family families[] = {
      describeAfmoe(),
      describeAria(),
      describeAxk1(),
      describeAxk2(),
      describeBailing(),
      describeBailingHybrid(),
      describeBeam(),
      describeCohere2(),
      describeDbrx(),
      describeOcr("deepseek_ocr2_text", {32, 4096, 1407, 64, 0}, 0),
      describeDeepseekV2(),
      describeDeepseekV3(),
      describeDeepseekV32(),
      describeDeepseekV4(),
      describeGemma4("diffusion_gemma_text"),
      describeDots1(),
      describeDots3(),
      describeErgo(),
      describeErnie(),
      describeExaone(),
      derive(describeOlmoe(), "flex_olmo", {32, 4096, 11008, 7, 5}),
      describeFlint(),
      describeGemma4("gemma4_text"),
      describeGlm4Moe(),
      deriveUngrouped("glm4_moe_lite", {47, 2048, 1536, 64, 4}, 1.8F, 1),
      rename(describeGlm4Moe(), "glm4v_moe_text"),
      describeGlm5Next(),
      describeGlmMoeDsa(),
      describeGptOss(),
      describeGraniteMoe(),
      describeGraniteShared("granitemoe_swa", 0),
      describeGraniteShared("granitemoehybrid", 1024),
      describeGraniteShared("granitemoeshared", 0),
      describeHunyuan(),
      describeHyV3(),
      describeHyV4("hy_v4", {34, 2816, 768, 256, 8}),
      describeHyV4("hy_v4_vl_text", {78, 6144, 2048, 256, 8}),
      describeInkling(),
      describeInkling2("inkling2_loop_text", {24, 2304, 1152, 128, 8}),
      describeInkling2("inkling2_text", {48, 4608, 2304, 384, 8}),
      describeJamba(),
      describeJetMoe(),
      rename(describeDeepseekV3(), "kimi_k2"),
      describeKimiLinear(),
      describeKolibri("kolibri1", 0),
      describeKolibri("kolibri1_1", 2),
      describeLaguna(),
      describeLaraMini(),
      describeLfm2(),
      describeLlama4(),
      describeLongcat(),
      describeMellum(),
      describeMimo(),
      deriveUngrouped("minicpm5_moe", {28, 2048, 512, 160, 16}, 3.66F, 1),
      derive(describeMixtral(), "minimax", {32, 4096, 14336, 8, 2}),
      describeMinimaxM2(),
      describeMinimaxM3(),
      describeMistral4(),
      describeMistralLarge4(),
      describeMixtral(),
      describeMuseSpark(),
      describeNemotronH(),
      describeOlmoe(),
      describePhimoe(),
      describePrivacyFilter(),
      describeQwen2Moe(),
      describeQwen35(),
      describeQwen3Moe(),
      describeQwen3Next(),
      describeQwen3Omni(),
      describeQwen3Vl(),
      describeQwen4("qwen4_exp_text"),
      describeQwen4("qwen4_moe_text"),
      describeSolarOpen(),
      describeStep(),
      describeOcr("unlimited_ocr_text", {12, 1280, 896, 64, 6}, 1),
  };
  return families;
}

ArrayRef<Wrapper> moe::getWrappers() {
  static constexpr StringLiteral kInklingRoot =
      "model.{llm|language_model}.layers.{layer}.";
  static constexpr Wrapper kWrappers[] = {
      {"aria", "aria_text"},
      {"deepseek_ocr2", "deepseek_ocr2_text"},
      {"diffusion_gemma", "diffusion_gemma_text",
       "model.{decoder|encoder.language_model}.layers.{layer}."},
      {"dots3_note", "dots3_note_text"},
      {"gemma4", "gemma4_text"},
      {"glm4v_moe", "glm4v_moe_text"},
      {"glm5_next", "glm5_next_text"},
      {"hy_v4_vl", "hy_v4_vl_text"},
      {"inkling2", "inkling2_text", kInklingRoot},
      {"inkling2_loop", "inkling2_loop_text", kInklingRoot},
      {"inkling_mm_model", "inkling_text", kInklingRoot},
      // transformers 5.17 saves "blocks" where the publisher has "layers".
      {"kimi_k25", "deepseek_v3",
       "{language_model.model|model.language_model}.{layers|blocks}.{layer}."},
      {"kimi_k3", "kimi_linear"},
      {"llama4", "llama4_text", "language_model.model.layers.{layer}."},
      {"minimax_m3", "minimax_m3_vl_text"},
      {"minimax_m3_vl", "minimax_m3_vl_text"},
      {"mistral3", "mistral4"},
      {"mistral_large4", "mistral_large4_text",
       "{|model.language_model.}layers.{layer}."},
      {"muse_spark", "muse_spark_text"},
      {"qwen3_5_moe", "qwen3_5_moe_text"},
      {"qwen3_omni_moe", "qwen3_omni_moe_text",
       "thinker.model.{|language_model.}layers.{layer}.", "thinker_config"},
      {"qwen3_vl_moe", "qwen3_vl_moe_text"},
      {"qwen4_exp", "qwen4_exp_text"},
      {"qwen4_moe", "qwen4_moe_text"},
      {"step3p7", "step3p5"},
      {"unlimited_ocr", "unlimited_ocr_text"},
  };
  return kWrappers;
}
