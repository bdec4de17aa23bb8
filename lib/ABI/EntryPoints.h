//===- EntryPoints.h - Functions that the runtime calls ---------*- C++ -*-===//

#ifndef MOE_LIB_ABI_ENTRYPOINTS_H
#define MOE_LIB_ABI_ENTRYPOINTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::moe {

/// Appends a function to `module` and moves `builder` into its empty body.
/// Emits an error if the name is taken.
FailureOr<func::FuncOp> addEntryPoint(ImplicitLocOpBuilder &builder,
                                      ModuleOp module, StringRef name,
                                      FunctionType type);

} // namespace mlir::moe

#endif // MOE_LIB_ABI_ENTRYPOINTS_H
