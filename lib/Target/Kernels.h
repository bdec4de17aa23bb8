//===- Kernels.h - From a GPU module to what the driver loads ---*- C++ -*-===//

#ifndef MOE_LIB_TARGET_KERNELS_H
#define MOE_LIB_TARGET_KERNELS_H

#include "mlir/IR/BuiltinOps.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "moe/Target/Compiler.h"

#include <string>

namespace mlir::moe {

struct KernelImage {
  moegpu::TargetAttr target;
  /// A cubin, or PTX.
  std::string bytes;
};

/// Removes the one `gpu.module` from `module`, and returns it as a cubin.
/// Returns PTX instead where `options` ask for that, or there is no ptxas.
FailureOr<std::string> extractKernelImage(ModuleOp module,
                                          moegpu::TargetAttr target,
                                          const CompileOptions &options);

} // namespace mlir::moe

#endif // MOE_LIB_TARGET_KERNELS_H
