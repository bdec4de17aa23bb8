//===- Registration.cpp - Dialects, passes and pipelines by name ----------===//

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"
#include "moe/Pipelines/Pipelines.h"

using namespace mlir;

void moe::registerDialects(DialectRegistry &registry) {
  registry.insert<MoeDialect, func::FuncDialect>();
}

void moe::registerPasses() { registerMoeTransformsPasses(); }
