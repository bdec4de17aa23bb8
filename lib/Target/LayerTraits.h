//===- LayerTraits.h - What frameworks ask about a layer --------*- C++ -*-===//

#ifndef MOE_LIB_TARGET_LAYERTRAITS_H
#define MOE_LIB_TARGET_LAYERTRAITS_H

#include "mlir/IR/BuiltinOps.h"

#include <optional>

namespace mlir::moe {

struct LayerTraits {
  /// Takes the whole layer, before it is sharded or split.
  static LayerTraits get(ModuleOp module);

  /// Of the moe products, with every slot taken. Nothing if that is not
  /// evident.
  std::optional<int64_t> flopsPerToken;
  /// Whether two batches are known to give the same results if they are joined.
  bool hasIndependentTokens = false;
};

} // namespace mlir::moe

#endif // MOE_LIB_TARGET_LAYERTRAITS_H
