//===- SizeBounds.h - The most that a buffer can need -----------*- C++ -*-===//

#ifndef MOE_LIB_ABI_SIZEBOUNDS_H
#define MOE_LIB_ABI_SIZEBOUNDS_H

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Builders.h"

namespace mlir::moe {

/// Builds an upper bound on the bytes of `alloc`, over every value from 0 to
/// `limit` that `tokenCount`, or any rank's, may have. The bound never falls as
/// `limit` grows, uses no value but `limit`, and is a constant if `limit` is.
/// Emits an error if the size depends on more than `tokenCount` and loop
/// counters.
FailureOr<Value> buildMaxBytes(ImplicitLocOpBuilder &builder,
                               memref::AllocOp alloc, Value tokenCount,
                               Value limit);

} // namespace mlir::moe

#endif // MOE_LIB_ABI_SIZEBOUNDS_H
