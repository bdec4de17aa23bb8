//===- EntryPoints.cpp - Functions that the runtime calls -----------------===//

#include "EntryPoints.h"

using namespace mlir;

FailureOr<func::FuncOp> moe::addEntryPoint(ImplicitLocOpBuilder &builder,
                                           ModuleOp module, StringRef name,
                                           FunctionType type) {
  if (Operation *existing = module.lookupSymbol(name))
    return emitError(existing->getLoc())
           << "the name @" << name << " is reserved for an entry point";
  builder.setInsertionPointToEnd(module.getBody());
  auto function = func::FuncOp::create(builder, name, type);
  builder.setInsertionPointToStart(function.addEntryBlock());
  return function;
}
