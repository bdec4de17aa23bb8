//===- ScheduleRules.h - Which schedule suits which matmul ------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_SCHEDULERULES_H
#define MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_SCHEDULERULES_H

#include "moe/Dialect/MoeGPU/Transforms/ScheduleFile.h"

namespace mlir::moegpu {

/// A choice for each matmul of a plan, all with the same `rows`, or for one
/// dense matmul.
using Lineup = SmallVector<Choice>;

/// The schedules for a range of token counts.
struct Regime {
  /// The range's last count; kAllTokens in the last regime.
  int64_t maxTokens;
  Lineup choices;
};

/// Chooses schedules for a dense matmul, or for all the matmuls of a plan,
/// where `file` gives none. The regimes come in increasing order.
llvm::Expected<SmallVector<Regime>> chooseRegimes(ArrayRef<MatmulOp> matmuls,
                                                  const ScheduleFile &file,
                                                  const Device &device);

} // namespace mlir::moegpu

#endif // MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_SCHEDULERULES_H
