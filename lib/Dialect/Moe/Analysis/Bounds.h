//===- Bounds.h - Ops that suit only some token counts ----------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOE_ANALYSIS_BOUNDS_H
#define MOE_LIB_DIALECT_MOE_ANALYSIS_BOUNDS_H

#include "moe/Dialect/Moe/Analysis/RowCounts.h"

namespace mlir::moe {

/// Emits an error at an upstream op that would leave its tensors, or contradict
/// its types, at some token count up to `maxTokens`.
LogicalResult verifyBounds(func::FuncOp layer, const RowCounts &counts,
                           int64_t maxTokens);

} // namespace mlir::moe

#endif // MOE_LIB_DIALECT_MOE_ANALYSIS_BOUNDS_H
