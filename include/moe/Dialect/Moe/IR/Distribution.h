//===- Distribution.h - Partial and complete values -------------*- C++ -*-===//

#ifndef MOE_DIALECT_MOE_IR_DISTRIBUTION_H
#define MOE_DIALECT_MOE_IR_DISTRIBUTION_H

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::moe {

/// Works out how each value of a function with a mesh is spread over the ranks,
/// and emits an error at the first op that misuses one. Nothing is remembered,
/// so no edit of the IR can leave a stale answer.
LogicalResult verifyDistribution(FunctionOpInterface function);

/// How a scalar body depends on some of its arguments, taken together.
struct Linearity {
  static Linearity get(Region &body,
                       function_ref<bool(unsigned argument)> isVariable);

  /// The sum of the body's results is then the body's result for the sums.
  bool isLinear() const { return !obstacle && isUsed; }

  /// The first op that is not linear, or null.
  Operation *obstacle = nullptr;
  /// Whether all that is wrong with that op is a constant term.
  bool addsConstant = false;
  /// Whether the result depends on the variables at all.
  bool isUsed = false;
};

/// Returns true if `op` is a dense product that is linear in its input.
bool isLinearProjection(Operation *op);

} // namespace mlir::moe

#endif // MOE_DIALECT_MOE_IR_DISTRIBUTION_H
