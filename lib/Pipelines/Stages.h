//===- Stages.h - Runs of passes that the targets share ---------*- C++ -*-===//

#ifndef MOE_LIB_PIPELINES_STAGES_H
#define MOE_LIB_PIPELINES_STAGES_H

#include "mlir/Pass/PassManager.h"

namespace mlir::moe {

void addCleanup(OpPassManager &pm);

/// Takes a layer in destination-passing style from tensors to its caller's
/// buffers, and `memref.alloc` ops for the rest.
void addBufferization(OpPassManager &pm);

/// Turns collectives into calls of the runtime, and adds the entry points.
void addRuntimeInterface(OpPassManager &pm);

/// Converts vectors, arithmetic and structured loops to the LLVM dialect, and
/// leaves memrefs, functions and branches.
void addBodyConversionToLLVM(OpPassManager &pm, bool x86Vector = false);

/// Converts the host's functions and branches.
void addFunctionConversionToLLVM(OpPassManager &pm);

} // namespace mlir::moe

#endif // MOE_LIB_PIPELINES_STAGES_H
