//===- Prefetch.h - Loading weights before there is a plan -----*- C++ -*-===//

#ifndef MOE_LIB_CODEGEN_GPU_SM90_SPECULATIVEPREFETCH_H
#define MOE_LIB_CODEGEN_GPU_SM90_SPECULATIVEPREFETCH_H

#include "Weights.h"

namespace mlir::moegpu::hopper {

/// Makes the calling warp do its block's share of the `prefetch` of `op`.
void emitSpeculativePrefetch(KernelBuilder &b, MatmulOp op, Weights &weights);

} // namespace mlir::moegpu::hopper

#endif // MOE_LIB_CODEGEN_GPU_SM90_SPECULATIVEPREFETCH_H
