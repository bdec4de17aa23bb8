//===- Activations.h - transformers' activation functions -------*- C++ -*-===//

#ifndef MOE_LIB_IMPORT_ACTIVATIONS_H
#define MOE_LIB_IMPORT_ACTIVATIONS_H

#include "mlir/IR/Builders.h"
#include "moe/Dialect/Moe/IR/Moe.h"

#include <optional>

namespace mlir::moe {

struct Activation {
  /// The value of `hidden_act`.
  StringRef name;
  /// Builds the function of one f32.
  Value (*build)(ImplicitLocOpBuilder &b, Value x);
};

ArrayRef<Activation> getActivations();

/// `function(min(gate, limit)) * (clamp(up, limit) + upOffset)`, or without
/// gating `function(up)`.
struct ActivationSpec {
  /// Builds the body of a `moe.activation`.
  Value build(ImplicitLocOpBuilder &b, ValueRange arguments) const;

  std::optional<Gating> gating;
  const Activation *function = nullptr;
  std::optional<float> limit;
  float upOffset = 0;
};

/// Limits the magnitude of `x` to `bound`, and keeps a NaN.
Value buildClamp(ImplicitLocOpBuilder &b, Value x, float bound);

} // namespace mlir::moe

#endif // MOE_LIB_IMPORT_ACTIVATIONS_H
