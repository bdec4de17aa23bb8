//===- Passes.h - Passes on the moe_gpu dialect -----------------*- C++ -*-===//

#ifndef MOE_DIALECT_MOEGPU_TRANSFORMS_PASSES_H
#define MOE_DIALECT_MOEGPU_TRANSFORMS_PASSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::moegpu {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "moe/Dialect/MoeGPU/Transforms/Passes.h.inc"

/// Lets upstream's bufferization handle the kernel ops.
void registerBufferizableOpInterfaceExternalModels(DialectRegistry &registry);

} // namespace mlir::moegpu

#endif // MOE_DIALECT_MOEGPU_TRANSFORMS_PASSES_H
