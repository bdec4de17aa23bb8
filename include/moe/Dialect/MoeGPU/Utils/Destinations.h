//===- Destinations.h - Making room for kernel ops' results -----*- C++ -*-===//

#ifndef MOE_DIALECT_MOEGPU_UTILS_DESTINATIONS_H
#define MOE_DIALECT_MOEGPU_UTILS_DESTINATIONS_H

#include "moe/Codegen/Common/KernelBuilder.h"

namespace mlir::moegpu {

/// Returns the first dimension of a tensor.
Value getRowCount(ImplicitLocOpBuilder &b, Value tensor);

/// Returns an empty tensor of `type`, whose first dimension is dynamic.
Value createEmpty(ImplicitLocOpBuilder &b, Type type, Value rows);

/// Returns an empty tensor of `type` with as many rows as `like`.
Value createEmptyLike(ImplicitLocOpBuilder &b, Type type, Value like);

/// Returns the most entries that a plan's `tiles` can need.
Value countTileEntries(Int rows, int64_t experts);

} // namespace mlir::moegpu

#endif // MOE_DIALECT_MOEGPU_UTILS_DESTINATIONS_H
