//===- LayerKinds.h - Which layers of a model have experts ------*- C++ -*-===//

#ifndef MOE_LIB_MODEL_LAYERKINDS_H
#define MOE_LIB_MODEL_LAYERKINDS_H

#include "Config.h"
#include "Families.h"

#include <optional>

namespace mlir::moe {

struct SparseLayer {
  int64_t index = 0;
  /// Whether a table gives each word's experts.
  bool hasIdTable = false;
};

/// Returns the requested layer, or else the first that is not dense.
SparseLayer chooseLayer(Config &config, const LayerRules &rules,
                        std::optional<int64_t> requested);

} // namespace mlir::moe

#endif // MOE_LIB_MODEL_LAYERKINDS_H
