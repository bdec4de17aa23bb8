//===- Families.cpp - The model families, as data -------------------------===//

#include "Families.h"

using namespace mlir;
using namespace mlir::moe;

static Family describeMixtral() {
  Family family;
  family.modelType = "mixtral";
  family.tensors.block = "model.layers.{layer}.block_sparse_moe.";
  family.tensors.gateProjection = "w1.weight";
  family.tensors.upProjection = "w3.weight";
  family.tensors.downProjection = "w2.weight";
  family.numLayers = {{"num_hidden_layers"}, 32};
  family.hiddenSize = {{"hidden_size"}, 4096};
  family.intermediateSize = {{"intermediate_size"}, 14336};
  family.numExperts = {{"num_local_experts", "num_experts"}, 8};
  family.topK = {{"num_experts_per_tok"}, 2};
  family.renormalize = Setting<bool>::fixed(true);
  return family;
}

static Family describeOlmoe() {
  Family family;
  family.modelType = "olmoe";
  family.numLayers = {{"num_hidden_layers"}, 16};
  family.hiddenSize = {{"hidden_size"}, 2048};
  family.intermediateSize = {{"intermediate_size"}, 2048};
  family.numExperts = {{"num_experts", "num_local_experts"}, 64};
  family.topK = {{"num_experts_per_tok"}, 8};
  return family;
}

static Family describeQwen3Moe() {
  Family family;
  family.modelType = "qwen3_moe";
  family.numLayers = {{"num_hidden_layers"}, 24};
  family.sparseStep = {{"decoder_sparse_step"}, 1};
  family.denseLayersKey = "mlp_only_layers";
  family.hiddenSize = {{"hidden_size"}, 2048};
  family.intermediateSize = {{"moe_intermediate_size"}, 768};
  family.numExperts = {{"num_experts", "num_local_experts"}, 128};
  family.topK = {{"num_experts_per_tok"}, 8};
  return family;
}

static Family describeQwen2Moe() {
  Family family = describeQwen3Moe();
  family.modelType = "qwen2_moe";
  family.tensors.sharedExpert = "shared_expert.";
  family.tensors.sharedGate = "shared_expert_gate.weight";
  family.intermediateSize.fallback = 1408;
  family.numExperts.fallback = 60;
  family.topK.fallback = 4;
  family.numSharedExperts = Family::Integer::fixed(1);
  family.sharedSize = {{"shared_expert_intermediate_size"}, 5632};
  return family;
}

static Family describeDeepseekV3() {
  Family family;
  family.modelType = "deepseek_v3";
  family.tensors.gateBias = "gate.e_score_correction_bias";
  family.tensors.sharedExpert = "shared_experts.";
  family.numLayers = {{"num_hidden_layers"}, 61};
  family.firstSparseLayer = {{"first_k_dense_replace"}, 3, /*ifNull=*/0};
  family.hiddenSize = {{"hidden_size"}, 7168};
  family.intermediateSize = {{"moe_intermediate_size"}, 2048};
  family.numExperts = {{"n_routed_experts", "num_local_experts"}, 256};
  family.score = ScoreFunction::Sigmoid;
  family.topK = {{"num_experts_per_tok"}, 8};
  family.numGroups = {{"n_group"}, 8, /*ifNull=*/1};
  family.keptGroups = {{"topk_group"}, 4};
  family.groupTop = 2;
  family.topKMethod = "noaux_tc";
  family.renormalize = {{"norm_topk_prob"}, true, /*ifNull=*/false};
  family.epsilon = 1e-20F;
  family.routedScale = {{"routed_scaling_factor"}, 2.5F};
  family.numSharedExperts = {{"n_shared_experts"}, 1, /*ifNull=*/0};
  return family;
}

ArrayRef<Family> moe::getFamilies() {
  static const Family families[] = {
      describeDeepseekV3(), describeMixtral(),  describeOlmoe(),
      describeQwen2Moe(),   describeQwen3Moe(),
  };
  return families;
}
