//===- ForwardFunction.h - A layer on buffers -------------------*- C++ -*-===//

#ifndef MOE_ABI_FORWARDFUNCTION_H
#define MOE_ABI_FORWARDFUNCTION_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::moe {

/// The functions of a `MoeVariant`, in moe/Runtime/Generated.h.
constexpr StringLiteral kForwardEntry = "moeLayerForward";
constexpr StringLiteral kWorkspaceSizeEntry = "moeLayerWorkspaceSize";

/// Returns the function marked `moe.forward`, or emits an error.
FailureOr<func::FuncOp> getForwardFunction(ModuleOp module);

inline BlockArgument getWorkspaceArgument(func::FuncOp function) {
  return function.getArgument(function.getNumArguments() - 1);
}

/// Returns the arguments that have a row for each token.
SmallVector<BlockArgument> getTokenArguments(func::FuncOp function);

/// Makes every query of a token argument's size use one value at the start of
/// the function, and returns that.
Value unifyTokenCount(func::FuncOp function);

} // namespace mlir::moe

#endif // MOE_ABI_FORWARDFUNCTION_H
