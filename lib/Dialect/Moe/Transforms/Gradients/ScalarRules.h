//===- ScalarRules.h - The derivatives of scalar bodies ---------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOE_TRANSFORMS_GRADIENTS_SCALARRULES_H
#define MOE_LIB_DIALECT_MOE_TRANSFORMS_GRADIENTS_SCALARRULES_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::moe {

/// Returns `value`, a float of any width, as one of `type`.
Value castFloat(ImplicitLocOpBuilder &b, Value value, Type type);

/// Returns the `f32` gradient of `variable`, a value of `body`, or null if that
/// is always zero. `seed` is the gradient of `result`. `primal` maps the body's
/// values to their copies where `b` stands. Emits an error at an op that has no
/// known derivative.
FailureOr<Value> differentiateBody(ImplicitLocOpBuilder &b, Block &body,
                                   const IRMapping &primal, Value variable,
                                   Value result, Value seed);

} // namespace mlir::moe

#endif // MOE_LIB_DIALECT_MOE_TRANSFORMS_GRADIENTS_SCALARRULES_H
