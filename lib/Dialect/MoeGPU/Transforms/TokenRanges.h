//===- TokenRanges.h - Which schedule at which token count ------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_TOKENRANGES_H
#define MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_TOKENRANGES_H

#include "moe/Dialect/MoeGPU/Transforms/ScheduleFile.h"

namespace mlir::moegpu {

/// A schedule for each matmul of a plan, all with the same `rows`, or for one
/// dense matmul.
using Configuration = SmallVector<Schedule, 2>;

struct TokenRange {
  /// The range's last count; kAllTokens in the last range.
  int64_t maxTokens;
  Configuration schedules;
};

/// Chooses schedules for a dense matmul, or for all the matmuls of a plan,
/// where `file` gives none. The ranges come in increasing order.
llvm::Expected<SmallVector<TokenRange>>
chooseTokenRanges(ArrayRef<MatmulOp> matmuls, const ScheduleFile &file,
                  TargetAttr target);

/// Returns a table of the candidates' estimates, with the chosen ones marked.
std::string explainTokenRanges(ArrayRef<MatmulOp> matmuls,
                               ArrayRef<TokenRange> ranges, TargetAttr target);

} // namespace mlir::moegpu

#endif // MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_TOKENRANGES_H
