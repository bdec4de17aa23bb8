//===- FuseMaps.h - Moving a map into its producer --------------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_FUSEMAPS_H
#define MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_FUSEMAPS_H

#include "mlir/IR/PatternMatch.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moegpu {

/// Each of these merges `map` with a kernel op that makes one of its inputs.
LogicalResult fuseMapIntoMap(MapOp map, PatternRewriter &rewriter);
LogicalResult fuseMapIntoCombine(MapOp map, PatternRewriter &rewriter);
LogicalResult fuseMapIntoMatmul(MapOp map, PatternRewriter &rewriter);

/// Makes a matmul whose users all gate give gate and up apart. They can then
/// become its epilogues one by one.
LogicalResult splitGateAndUp(MatmulOp matmul, PatternRewriter &rewriter);

/// Returns true if `producer` cannot move down to `op`, in the same block.
bool isUsedBefore(Operation *producer, Operation *op);

} // namespace mlir::moegpu

#endif // MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_FUSEMAPS_H
