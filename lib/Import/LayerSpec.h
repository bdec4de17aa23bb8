//===- LayerSpec.h - One layer, apart from its family -----------*- C++ -*-===//

#ifndef MOE_LIB_IMPORT_LAYERSPEC_H
#define MOE_LIB_IMPORT_LAYERSPEC_H

#include "Activations.h"
#include "Config.h"
#include "Families.h"
#include "moe/Import/Import.h"

namespace mlir::moe {

/// The fields of a `GroupsAttr`.
struct GroupSpec {
  int64_t keep;
  int64_t count;
  int64_t top;
};

/// Everything that decides a layer's IR. Its values have been checked.
struct LayerSpec {
  int64_t layer = 0;
  Routing routing = Routing::Gate;
  Precision dtype = Precision::BF16;
  TensorNames tensors;

  int64_t hiddenSize = 0;
  int64_t intermediateSize = 0;
  int64_t numExperts = 0;
  const Activation *activation = nullptr;

  ScoreFunction score = ScoreFunction::Softmax;
  int64_t topK = 0;
  std::optional<GroupSpec> groups;
  /// The epsilon, if the weights are renormalized.
  std::optional<float> renormalize;
  float routedScale = 1;

  /// The intermediate size of all shared experts together; zero for none.
  int64_t sharedSize = 0;
};

llvm::Expected<LayerSpec> readLayerSpec(Config &config,
                                        const ImportOptions &options);

} // namespace mlir::moe

#endif // MOE_LIB_IMPORT_LAYERSPEC_H
