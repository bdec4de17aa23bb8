//===- Activations.h - transformers' activation functions -------*- C++ -*-===//

#ifndef MOE_LIB_IMPORT_ACTIVATIONS_H
#define MOE_LIB_IMPORT_ACTIVATIONS_H

#include "mlir/IR/Builders.h"
#include "moe/Model/LayerSpec.h"

namespace mlir::moe {

/// Builds the body of a `moe.activation`.
Value buildActivationBody(ImplicitLocOpBuilder &b, const ActivationSpec &spec,
                          ValueRange arguments);

/// Limits the magnitude of `x` to `bound`, and keeps a NaN.
Value buildClamp(ImplicitLocOpBuilder &b, Value x, float bound);

} // namespace mlir::moe

#endif // MOE_LIB_IMPORT_ACTIVATIONS_H
