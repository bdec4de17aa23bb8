//===- Tileable.h - Which linalg ops upstream tiles rightly -----*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_TILEABLE_H
#define MOE_LIB_CONVERSION_TILEABLE_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::moe {

/// Upstream gives a tile a slice of each operand and leaves the maps as they
/// are. That is wrong for one with `mod`, a division, an offset or a reversal,
/// and it does not check.
inline bool isTileable(linalg::LinalgOp op) {
  return op.hasPureBufferSemantics() &&
         llvm::all_of(op.getIndexingMapsArray(), [](AffineMap map) {
           return map.isProjectedPermutation(/*allowZeroInResults=*/true);
         });
}

} // namespace mlir::moe

#endif // MOE_LIB_CONVERSION_TILEABLE_H
