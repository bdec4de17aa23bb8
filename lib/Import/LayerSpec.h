//===- LayerSpec.h - One layer, apart from its family -----------*- C++ -*-===//

#ifndef MOE_LIB_IMPORT_LAYERSPEC_H
#define MOE_LIB_IMPORT_LAYERSPEC_H

#include "Activations.h"
#include "Config.h"
#include "Identity.h"
#include "Projection.h"
#include "moe/Import/Import.h"

#include <optional>
#include <string>

namespace mlir::moe {

/// The fields of a `GroupsAttr`.
struct GroupSpec {
  int64_t keep;
  int64_t count;
  int64_t top;
};

struct RouterSpec {
  /// The names of its tensors, which are empty for those that it lacks.
  std::string gate;
  std::string routerBias;
  std::string gateBias;
  std::string idTable;
  int64_t vocabularySize = 0;
  bool hasF32Gate = false;

  ScoreFunction score = ScoreFunction::Softmax;
  bool choosesByLogits = false;
  int64_t topK = 0;
  std::optional<GroupSpec> groups;
  /// The epsilon, if the weights are renormalized.
  std::optional<float> renormalize;
  bool clampsSum = false;
  float scale = 1;
  bool weightsInput = false;
};

/// Two projections, with something between them.
struct ProjectionPair {
  Projection in;
  Projection out;
};

/// Everything that decides a layer's IR. Its values have been checked.
struct LayerSpec {
  Identity identity;
  int64_t layer = 0;
  Routing routing = Routing::Gate;
  Precision dtype = Precision::BF16;
  int64_t hiddenSize = 0;
  int64_t numExperts = 0;

  RouterSpec router;
  ActivationSpec activation;
  ProjectionPair experts;
  /// Around the routed experts.
  std::optional<ProjectionPair> latent;
  /// All shared experts, as one.
  std::optional<ProjectionPair> shared;
  /// Names the projection whose sigmoid scales them, if any.
  std::string sharedGate;
};

llvm::Expected<LayerSpec> readLayerSpec(Config &config,
                                        const ImportOptions &options);

} // namespace mlir::moe

#endif // MOE_LIB_IMPORT_LAYERSPEC_H
