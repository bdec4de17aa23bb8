//===- Activations.h - transformers' activation functions -------*- C++ -*-===//

#ifndef MOE_LIB_IMPORT_ACTIVATIONS_H
#define MOE_LIB_IMPORT_ACTIVATIONS_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/OwningOpRef.h"
#include "moe/Model/LayerSpec.h"

namespace mlir::moe {

/// Builds the body of a `moe.activation`.
Value buildActivationBody(ImplicitLocOpBuilder &b, const ActivationSpec &spec,
                          ValueRange arguments);

/// Returns an op whose region is the block that `text` spells, unverified, or
/// null after a diagnostic.
OwningOpRef<Operation *> parseActivationBody(MLIRContext &context,
                                             StringRef text);

/// Limits the magnitude of `x` to `bound`, and keeps a NaN.
Value buildClamp(ImplicitLocOpBuilder &b, Value x, float bound);

/// Returns `bound * tanh(x / bound)`.
Value buildSoftCap(ImplicitLocOpBuilder &b, Value x, float bound);

} // namespace mlir::moe

#endif // MOE_LIB_IMPORT_ACTIVATIONS_H
