//===- WorkspaceLimit.h - The chunk size that fits --------------*- C++ -*-===//

#ifndef MOE_LIB_TARGET_WORKSPACELIMIT_H
#define MOE_LIB_TARGET_WORKSPACELIMIT_H

#include "Variant.h"

namespace mlir::moe {

/// Returns the largest chunk size that keeps `layer` within the workspace limit
/// at any token count, or emits an error that names the least limit.
FailureOr<int64_t> chooseChunkSize(ModuleOp layer, ArrayRef<Variant> variants,
                                   const CompileOptions &options);

} // namespace mlir::moe

#endif // MOE_LIB_TARGET_WORKSPACELIMIT_H
