//===- Activations.h - transformers' activation functions -------*- C++ -*-===//

#ifndef MOE_LIB_IMPORT_ACTIVATIONS_H
#define MOE_LIB_IMPORT_ACTIVATIONS_H

#include "mlir/IR/Builders.h"

namespace mlir::moe {

struct Activation {
  /// The value of `hidden_act`.
  StringRef name;
  /// Builds the function of one f32.
  Value (*build)(ImplicitLocOpBuilder &b, Value x);
};

ArrayRef<Activation> getActivations();

} // namespace mlir::moe

#endif // MOE_LIB_IMPORT_ACTIVATIONS_H
