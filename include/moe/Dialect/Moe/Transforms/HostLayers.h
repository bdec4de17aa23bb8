//===- HostLayers.h - The layers within a host's functions ------*- C++ -*-===//

#ifndef MOE_DIALECT_MOE_TRANSFORMS_HOSTLAYERS_H
#define MOE_DIALECT_MOE_TRANSFORMS_HOSTLAYERS_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::moe {

/// A run of ops in a host's block that can stand alone as a layer. It has at
/// most one `moe.dispatch`, whose plan and expert rows it keeps to itself.
struct HostLayer {
  /// Returns a copy of the ops, as the function `@layer` of a new module.
  OwningOpRef<ModuleOp> extract() const;

  /// Replaces the outputs by `values`, and erases the ops.
  void replaceWith(ValueRange values);

  SmallVector<Operation *> ops;
  /// The function's arguments, and its results.
  SetVector<Value> inputs;
  SmallVector<Value> outputs;
};

/// Divides the moe ops of `module`'s functions into layers, and calls `visit`
/// on each, which may replace it. Only ops without effects are moved. Emits an
/// error where a plan or expert rows cannot be kept within a layer.
LogicalResult walkHostLayers(ModuleOp module,
                             function_ref<LogicalResult(HostLayer &)> visit);

/// Runs `transform` on `module` if it accepts the whole as one layer, and
/// otherwise on each layer within it, in place.
LogicalResult transformLayers(ModuleOp module,
                              function_ref<LogicalResult(ModuleOp)> transform);

} // namespace mlir::moe

#endif // MOE_DIALECT_MOE_TRANSFORMS_HOSTLAYERS_H
