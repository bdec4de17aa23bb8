//===- Host.h - Generated host code, joined with the runtime ----*- C++ -*-===//

#ifndef MOE_LIB_TARGET_HOST_H
#define MOE_LIB_TARGET_HOST_H

#include "Kernels.h"
#include "LayerTraits.h"
#include "mlir/IR/BuiltinOps.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Target/Compiler.h"

#include <string>

namespace mlir::moe {

/// Turns `module`, in the LLVM dialect, into the LLVM IR, object or library
/// that `options` ask for. The CPU has no `kernels`.
FailureOr<std::string> emitHostCode(ModuleOp module,
                                    const LayerSignature &signature,
                                    const LayerTraits &traits,
                                    const std::optional<KernelImage> &kernels,
                                    const CompileOptions &options);

} // namespace mlir::moe

#endif // MOE_LIB_TARGET_HOST_H
