//===- ScheduleRules.h - Which schedule suits which matmul ------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_SCHEDULERULES_H
#define MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_SCHEDULERULES_H

#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moegpu {

/// The schedules for a range of row counts.
struct Regime {
  /// The range's last row count. The last regime has no end.
  int64_t maxRows;
  /// One for each matmul, all with the same `rows` and `step`.
  SmallVector<ScheduleAttr> schedules;
};

/// Chooses schedules for a dense matmul, or for all the matmuls of a plan.
/// The regimes come in increasing order.
SmallVector<Regime> chooseRegimes(ArrayRef<MatmulOp> matmuls);

/// Returns true if a scheduled matmul that gathers its rows would be faster
/// after a kernel that only gathers them.
bool prefersCopiedRows(MatmulOp op);

} // namespace mlir::moegpu

#endif // MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_SCHEDULERULES_H
