//===- LayerSpec.h - One layer, apart from its family -----------*- C++ -*-===//

#ifndef MOE_MODEL_LAYERSPEC_H
#define MOE_MODEL_LAYERSPEC_H

#include "moe/Model/ImportOptions.h"
#include "moe/Model/Projection.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>

namespace mlir::moe {

/// The fields of a `GroupsAttr`.
struct GroupSpec {
  int64_t keep;
  int64_t count;
  int64_t top;
};

/// How the caller says which rows are no tokens.
enum class Padding : uint8_t { None, Mask, Count };

struct RouterSpec {
  static constexpr int64_t kMaxVocabulary = 1 << 24;

  /// The names of its tensors, which are empty for those that it lacks.
  std::string gate;
  /// Holds the gate as [hidden, experts], in checkpoints that lack `gate`.
  std::string transposedGate;
  std::string routerBias;
  std::string gateBias;
  std::string idTable;
  /// A factor for each expert's routing weights.
  std::string expertScales;
  int64_t vocabularySize = 0;
  bool hasF32Gate = false;

  float logitScale = 1;
  /// If positive, a tanh keeps the logits' magnitudes below this.
  float logitCap = 0;
  ScoreFunction score = ScoreFunction::Softmax;
  bool choosesByLogits = false;
  /// If set, each slot's weight is a softmax over the logits that are left and
  /// lie within this share of its own.
  std::optional<float> nearness;
  int64_t topK = 0;
  /// Further ids, which pass their token through.
  int64_t numZeroExperts = 0;
  /// Further logits, one for each shared expert, whose sigmoids are normalised
  /// together with the slots' weights. A tensor of one element scales them all.
  int64_t numSharedLogits = 0;
  std::string globalScale;
  std::optional<GroupSpec> groups;
  /// The epsilon, if the weights are renormalized.
  std::optional<float> renormalize;
  bool clampsSum = false;
  float scale = 1;
  bool weightsInput = false;

  /// The type of the logits or weights that the caller passes.
  Precision inputType = Precision::F32;
  /// Whether the ids that the caller passes are i64.
  bool hasWideIds = false;
  /// Whether the weights hold only the experts that the caller's map says.
  bool hasExpertMap = false;
  Padding padding = Padding::None;
};

enum class Nonlinearity : uint8_t {
  Gelu,
  GeluTanh,
  HardSwish,
  LeakyRelu,
  Linear,
  Mish,
  QuickGelu,
  Relu,
  Relu6,
  Sigmoid,
  Silu,
  Situ,
  SquaredRelu,
  Tanh
};

/// `function(min(gate, limit)) * (clamp(up, limit) + upOffset)`, or without
/// gating `function(up)`. With `limitsActivated`, the `min` follows the
/// function.
struct ActivationSpec {
  std::optional<Gating> gating;
  Nonlinearity function = Nonlinearity::Silu;
  std::optional<float> limit;
  bool limitsActivated = false;
  float upOffset = 0;
  /// If positive, a tanh bounds the up value, and the linear factor of `Situ`.
  float upCap = 0, gateCap = 0;
  /// If not empty, the block of a `moe.activation` that replaces the formula.
  std::string body;
};

/// Something that changes a layer's result, though the weights' shapes may not
/// show it.
struct Trait {
  StringRef name;
  /// In words that do not depend on how the config spells it.
  std::string value;
  /// The config's key that decides it, if any does.
  StringRef key;
};

/// A trait that no config has: the user has asked for a rounded router.
constexpr llvm::StringLiteral kRoundedRouter = "rounded_router";

/// Families share most of their tensors' names, so another model's checkpoint
/// can fill every weight. These let a loader refuse it.
struct Identity {
  SmallVector<std::string, 2> modelTypes;
  /// Spells the parts that some blocks have. A checkpoint that holds one for
  /// which the layer has no weight is another model's.
  std::string foreignTensors;
  SmallVector<Trait, 0> traits;
};

/// Where a block may have an RMS norm. The routed experts' lie within any
/// latent projections.
enum class NormPlace : uint8_t {
  RouterInput,
  RoutedInput,
  ExpertOutput,
  RoutedOutput,
  SharedInput,
  SharedOutput,
  Output
};

/// How the stored gain enters a norm.
enum class Gain : uint8_t {
  Plain,
  /// Each expert has its own.
  ByExpert,
  /// Divided by the root of the width.
  OverRoot,
  /// With 1 added: after the norm, or before it.
  Centered,
  CenteredBefore
};

struct NormSpec {
  NormPlace place;
  Gain gain;
  std::string tensor;
  float epsilon;
};

/// Two projections, with something between them.
struct ProjectionPair {
  Projection in;
  Projection out;
};

/// Everything that decides a layer's IR. Its values have been checked.
struct LayerSpec {
  /// A described layer belongs to no model, so it has no identity and no index.
  /// Each of its weights is filled by the tensor of the weight's own name.
  bool isDescribed() const { return identity.modelTypes.empty(); }

  Identity identity;
  int64_t layer = 0;
  Routing routing = Routing::Gate;
  Precision dtype = Precision::BF16;
  int64_t hiddenSize = 0;
  int64_t numExperts = 0;

  RouterSpec router;
  ActivationSpec activation;
  ProjectionPair experts;
  LoRA lora;
  /// Around the routed experts.
  std::optional<ProjectionPair> latent;
  /// All shared experts: as one, unless the router weighs each.
  std::optional<ProjectionPair> shared;
  /// Takes the place of the activation's limit in them.
  std::optional<float> sharedLimit;
  /// Whether their result and the routed one are averaged, and not added.
  bool averagesShared = false;
  /// Names the projection whose sigmoid scales them, if any.
  std::string sharedGate;
  /// Names a vector that is added to the result, if any.
  std::string outputBias;
  SmallVector<NormSpec, 0> norms;
};

/// `model` is a folder, its config.json or a description.
llvm::Expected<LayerSpec> readLayerSpec(StringRef model,
                                        const ImportOptions &options);

/// Reads the layer whose weights a checkpoint holds at this index. Unlike an
/// imported one, it may lie past the model's layers. A model of an unknown type
/// is read as `family`.
llvm::Expected<LayerSpec> readStoredLayerSpec(StringRef model, int64_t layer,
                                              StringRef family);

} // namespace mlir::moe

#endif // MOE_MODEL_LAYERSPEC_H
