//===- Passes.h - Conversions towards a target ------------------*- C++ -*-===//

#ifndef MOE_CONVERSION_PASSES_H
#define MOE_CONVERSION_PASSES_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::moe {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "moe/Conversion/Passes.h.inc"

/// Lets --convert-moe-gpu-to-runtime lower the hopper ops that run on the host.
void registerConvertHopperToLLVMInterface(DialectRegistry &registry);

} // namespace mlir::moe

#endif // MOE_CONVERSION_PASSES_H
