//===- Targets.h - The GPUs that there is code for --------------*- C++ -*-===//

#ifndef MOE_CODEGEN_TARGETS_H
#define MOE_CODEGEN_TARGETS_H

#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moegpu {

/// Registers each architecture's dialect, with its matmul generator.
void registerTargets(DialectRegistry &registry);

/// Returns the target of that name; without one, the first. `device` says how a
/// GPU differs from the usual one, as in "multiprocessors=114,bandwidth=1900".
/// Emits an error and returns null if either is not understood.
TargetAttr getTarget(Location loc, StringRef chip = "", StringRef device = "");

} // namespace mlir::moegpu

#endif // MOE_CODEGEN_TARGETS_H
