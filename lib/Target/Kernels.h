//===- Kernels.h - From a GPU module to what the driver loads ---*- C++ -*-===//

#ifndef MOE_LIB_TARGET_KERNELS_H
#define MOE_LIB_TARGET_KERNELS_H

#include "Variant.h"

namespace mlir::moe {

/// Turns the one `gpu.module` of a lowered `variant` into its cubin and PTX.
/// There is no cubin without ptxas, and no PTX if it would serve no other GPU.
LogicalResult extractKernels(Variant &variant, const CompileOptions &options);

} // namespace mlir::moe

#endif // MOE_LIB_TARGET_KERNELS_H
