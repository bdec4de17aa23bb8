//===- Kernels.h - From a GPU module to what the driver loads ---*- C++ -*-===//

#ifndef MOE_LIB_TARGET_KERNELS_H
#define MOE_LIB_TARGET_KERNELS_H

#include "mlir/IR/BuiltinOps.h"
#include "moe/Target/Compiler.h"

#include <string>

namespace mlir::moe {

/// Removes the one `gpu.module` from `module`, and returns its PTX.
FailureOr<std::string> extractPTX(ModuleOp module);

/// Returns a cubin or, where there is no ptxas, the PTX itself.
FailureOr<std::string> buildKernelImage(Location loc, StringRef ptx,
                                        const CompileOptions &options);

} // namespace mlir::moe

#endif // MOE_LIB_TARGET_KERNELS_H
