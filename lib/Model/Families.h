//===- Families.h - The model families, as data -----------------*- C++ -*-===//

#ifndef MOE_LIB_MODEL_FAMILIES_H
#define MOE_LIB_MODEL_FAMILIES_H

#include "Config.h"
#include "moe/Model/LayerSpec.h"

#include <optional>

namespace mlir::moe {

/// The names of an expert's weights, or of all experts' stacked. Their biases
/// and scales are named after them.
struct ExpertNames {
  StringRef prefix;
  /// The gate and the up projection, or one tensor that holds what there is.
  SmallVector<StringRef, 2> gateUp = {"gate_proj.weight", "up_proj.weight"};
  StringRef down = "down_proj.weight";
};

/// The names of an MoE block's tensors in a checkpoint, in the syntax of
/// `moe.checkpoint`. A part that the family lacks has an empty name.
struct TensorNames {
  /// These two begin every name below.
  StringRef root = "model.layers.{layer}.";
  StringRef block = "mlp.";

  StringRef gate = "gate.weight";
  /// The gate as [hidden, experts], in checkpoints that lack the other.
  StringRef transposedGate;
  /// Added to the logits.
  StringRef routerBias;
  /// Added to the scores, for the choice alone.
  StringRef gateBias;
  /// The experts of each word.
  StringRef idTable;
  /// A factor for each expert's routing weights.
  StringRef expertScales;
  /// A factor for all of them. Families that have it weigh their shared experts
  /// together with the routed ones.
  StringRef globalScale;

  /// Each layout in which checkpoints hold the routed experts.
  SmallVector<ExpertNames, 2> experts = {
      {"experts.{expert}."}, {"experts.", {"gate_up_proj"}, "down_proj"}};
  /// Whether the first layout holds [K, N] matrices, unless they are packed. If
  /// another has its names, the tensors' shapes decide.
  bool isTransposed = false;
  /// Whether gate and up rows alternate in the first layout alone.
  bool alternates = false;
  /// Whether each is one matrix of [experts * intermediate, hidden].
  bool isFlat = false;

  ExpertNames shared;
  /// Its publisher's layout, which lies as the routed experts' first does.
  std::optional<ExpertNames> storedShared;
  /// One tensor that may hold its gate and up projections instead.
  StringRef sharedGateUp;
  /// The projection whose sigmoid scales the shared expert.
  StringRef sharedGate;
  /// The projections into and out of the routed experts' latent space.
  StringRef latentIn;
  StringRef latentOut;
  /// Added to the block's result.
  StringRef outputBias;
};

struct Norm {
  NormPlace place;
  /// Its gain's name, which begins at the root.
  StringRef tensor;
  Gain gain = Gain::Plain;
  Setting<float> epsilon = {{"rms_norm_eps"}, 1e-6F};
  Setting<bool> isPresent = Setting<bool>::fixed(true);
};

/// A key that gives each layer's kind, as a list of words, of zeros and ones,
/// or as a string with a letter for each.
struct LayerList {
  SmallVector<StringRef, 2> keys;
  /// The kinds that have experts, chosen by the gate and by a table.
  StringRef sparse;
  StringRef table = "";
  SmallVector<StringRef, 6> dense = {};
};

/// Which layers have experts.
struct LayerRules {
  using Integer = Setting<int64_t>;

  /// Absent if the count is the length of a list.
  std::optional<Integer> count;
  /// Those for multi-token prediction follow the others, and have experts.
  Integer numPredictionLayers = Integer::fixed(0);
  /// The first that is present takes the place of the rules below.
  SmallVector<LayerList, 0> lists;
  /// So does this key, which lists the layers that have experts.
  StringRef sparseLayersKey;

  /// The layers before the first and after the last, unless -1, are dense.
  Integer firstSparse = Integer::fixed(0);
  Integer lastSparse = Integer::fixed(-1);
  /// Of each run of this many layers, only one has experts: by default the
  /// last.
  Integer step = Integer::fixed(1);
  std::optional<Integer> offset;
  /// The key that lists further dense layers, and how many come first without
  /// it.
  StringRef denseLayersKey;
  int64_t numDenseIfUnlisted = 0;
  /// The layers before this one take their experts from a table.
  Integer numTableLayers = Integer::fixed(0);
};

/// How a `model_type` describes its MoE layers. The keys and their defaults are
/// those of its configuration class in transformers.
struct Family {
  using Integer = Setting<int64_t>;

  StringRef modelType;
  /// The family that this is under another name, if any.
  StringRef sameAs;
  /// Begins its `architectures`, if its publisher leaves `model_type` out.
  StringRef architecture;
  TensorNames tensors;
  SmallVector<Norm, 0> norms;
  LayerRules layers;
  /// Keys that its MoE block reads neither in transformers nor in vLLM.
  SmallVector<StringRef, 3> unusedKeys;
  /// Keys with the one value on which transformers and engines agree.
  SmallVector<std::pair<StringRef, llvm::json::Value>, 0> fixedKeys;

  Integer hiddenSize;
  Integer intermediateSize;
  /// If a config has this key, its `intermediate_size` is the experts'.
  StringRef denseSizeKey;
  Integer numExperts;
  /// The width in which the routed experts work; zero for the hidden size.
  Integer latentSize = Integer::fixed(0);
  /// The rows of the table of ids.
  Integer vocabularySize = Integer::fixed(1);

  /// Absent for experts that have only an up projection.
  std::optional<Gating> gating = Gating::Stacked;
  Setting<StringRef> activation = {{"hidden_act"}, "silu"};
  /// Bounds the gate from above and the up value from both sides. In a list for
  /// each layer, zero is no limit.
  std::optional<Setting<float>> limit;
  /// The shared expert's, where it is not the routed experts'.
  std::optional<Setting<float>> sharedLimit;
  /// Whether the gate is bounded after its activation.
  bool limitsActivated = false;
  /// The bounds of the activation `situ`.
  Setting<float> gateCap = {{"activation_situ_beta"}, 1, /*ifNull=*/1};
  Setting<float> upCap = {{"activation_situ_linear_beta"}, 0, /*ifNull=*/0};
  /// Added to the up value.
  float upOffset = 0;
  /// The `swiglu_alpha` that the activation amounts to.
  std::optional<double> swigluAlpha;
  bool hasExpertBias = false;
  /// Whether the shared expert and the latent projections have biases.
  Setting<bool> hasDenseBias = Setting<bool>::fixed(false);

  /// Whether the publisher stores the router in f32 in a 16-bit model.
  bool hasF32Gate = false;
  Setting<float> logitScale = Setting<float>::fixed(1);
  /// If positive, a tanh keeps the logits' magnitudes below this.
  Setting<float> logitCap = Setting<float>::fixed(0);
  /// Whether it has the selection bias that its tensors name.
  Setting<bool> hasGateBias = Setting<bool>::fixed(true);
  /// As `scoring_func` spells it.
  Setting<StringRef> score = Setting<StringRef>::fixed("softmax");
  /// The values that it may have.
  SmallVector<StringRef, 3> scores = {"softmax", "sigmoid"};
  /// Whether only the best logits are scored.
  bool choosesByLogits = false;
  /// Half the share of its own within which other logits count in a slot's
  /// weight, if that is how weights are found.
  std::optional<Setting<float>> jitter;
  Integer topK;
  /// Further ids, which pass their token through.
  Integer numZeroExperts = Integer::fixed(0);
  Integer numGroups = Integer::fixed(1);
  Integer keptGroups = Integer::fixed(1);
  /// How many of a group's best keys add up to its score.
  int64_t groupTop = 1;
  /// What DeepSeek calls this way of choosing. "greedy" has no groups.
  Setting<StringRef> topKMethod = Setting<StringRef>::fixed("greedy");
  Setting<bool> renormalize = {{"norm_topk_prob"}, false, /*ifNull=*/false};
  /// Takes its place: the order of a norm that divides the weights, or 0.
  std::optional<Setting<float>> normOrder;
  Setting<float> epsilon = Setting<float>::fixed(0);
  /// Whether the epsilon bounds the sum from below instead of being added.
  bool clampsSum = false;
  Setting<float> routedScale = Setting<float>::fixed(1);
  /// Whether the publisher's code either renormalises two or more weights or
  /// scales them, where engines do both.
  bool renormalizesOrScales = false;
  /// Whether a slot's weight scales its expert's input instead of its output.
  bool weightsInput = false;

  Integer numSharedExperts = Integer::fixed(0);
  /// The intermediate size of each, where it is not the routed experts'.
  std::optional<Integer> sharedSize;
  /// Whether a size of zero means that there is none.
  bool sharedIsOptional = true;
  /// How its result joins the routed experts': "sum" or "average".
  Setting<StringRef> sharedCombination = Setting<StringRef>::fixed("sum");
};

ArrayRef<Family> getFamilies();

/// A multimodal `model_type`, whose `text_config` describes its layers.
struct Wrapper {
  StringRef modelType;
  /// The family, where `text_config` does not name it.
  StringRef textType;
  /// Takes the place of the family's root.
  StringRef root =
      "{model.language_model|language_model.model|model}.layers.{layer}.";
  /// The object that holds `text_config`, if it is not the config itself.
  StringRef section = "";
};

ArrayRef<Wrapper> getWrappers();

} // namespace mlir::moe

#endif // MOE_LIB_MODEL_FAMILIES_H
