//===- Families.h - The model families, as data -----------------*- C++ -*-===//

#ifndef MOE_LIB_IMPORT_FAMILIES_H
#define MOE_LIB_IMPORT_FAMILIES_H

#include "Config.h"
#include "moe/Dialect/Moe/IR/Moe.h"

namespace mlir::moe {

/// The names of an MoE block's tensors in a checkpoint.
struct TensorNames {
  /// Begins every name below.
  StringRef block = "model.layers.{layer}.mlp.";
  StringRef gate = "gate.weight";
  /// Empty if the family has no selection bias.
  StringRef gateBias;

  StringRef expert = "experts.{expert}.";
  StringRef sharedExpert;
  /// These three follow `expert` or `sharedExpert`.
  StringRef gateProjection = "gate_proj.weight";
  StringRef upProjection = "up_proj.weight";
  StringRef downProjection = "down_proj.weight";

  /// Empty unless a sigmoid of this projection scales the shared expert.
  StringRef sharedGate;
};

/// How a `model_type` describes its MoE layers. The keys and their defaults are
/// those of its configuration class in transformers.
struct Family {
  using Integer = Setting<int64_t>;

  StringRef modelType;
  TensorNames tensors;

  Integer numLayers;
  /// The layers before this one are dense.
  Integer firstSparseLayer = Integer::fixed(0);
  /// Of each run of this many layers, all but the last are dense.
  Integer sparseStep = Integer::fixed(1);
  /// The key that lists further dense layers, if any.
  StringRef denseLayersKey;

  Integer hiddenSize;
  Integer intermediateSize;
  Integer numExperts;
  Setting<StringRef> activation = {{"hidden_act"}, "silu"};

  ScoreFunction score = ScoreFunction::Softmax;
  Integer topK;
  Integer numGroups = Integer::fixed(1);
  Integer keptGroups = Integer::fixed(1);
  /// How many of a group's best keys add up to its score.
  int64_t groupTop = 1;
  /// What DeepSeek's `topk_method` calls this way of choosing.
  StringRef topKMethod = "greedy";
  Setting<bool> renormalize = {{"norm_topk_prob"}, false};
  float epsilon = 0;
  Setting<float> routedScale = Setting<float>::fixed(1);

  Integer numSharedExperts = Integer::fixed(0);
  /// The intermediate size of each, where it is not the routed experts'.
  std::optional<Integer> sharedSize;
};

ArrayRef<Family> getFamilies();

} // namespace mlir::moe

#endif // MOE_LIB_IMPORT_FAMILIES_H
