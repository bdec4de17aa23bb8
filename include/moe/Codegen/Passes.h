//===- Passes.h - Passes that generate code ---------------------*- C++ -*-===//

#ifndef MOE_CODEGEN_PASSES_H
#define MOE_CODEGEN_PASSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::moe {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "moe/Codegen/Passes.h.inc"

} // namespace mlir::moe

#endif // MOE_CODEGEN_PASSES_H
