//===- RowKernel.h - Fused ops as one kernel --------------------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_LINALGTOMOEGPU_ROWKERNEL_H
#define MOE_LIB_CONVERSION_LINALGTOMOEGPU_ROWKERNEL_H

#include "mlir/IR/SymbolTable.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::moegpu {

/// Ops of one block, with equal rows, that become one kernel.
struct Cluster {
  /// In the order of the block.
  SmallVector<Operation *> ops;
  /// What names their row count, as in `RowCounts`, or null if they are static.
  Value rows;
};

/// Returns true if each kernel that needs an element of `op`'s result computes
/// it by itself: it is cheap, and depends on no rows.
bool isInlinedEverywhere(Operation *op);

/// Replaces the ops by a `moe_gpu.rowwise`, as early in their block as it can
/// run. Constants become globals of the module.
void replaceWithKernel(const Cluster &cluster, SymbolTableCollection &symbols);

} // namespace mlir::moegpu

#endif // MOE_LIB_CONVERSION_LINALGTOMOEGPU_ROWKERNEL_H
