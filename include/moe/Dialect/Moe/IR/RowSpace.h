//===- RowSpace.h - What a dynamic dimension counts -------------*- C++ -*-===//

#ifndef MOE_DIALECT_MOE_IR_ROWSPACE_H
#define MOE_DIALECT_MOE_IR_ROWSPACE_H

#include "mlir/IR/Value.h"

#include <optional>

namespace mlir::moe {

/// The rows of a value: tokens, or the expert rows of one plan. Both are `?` in
/// a type, yet an op that mixed them would read out of bounds.
struct RowSpace {
  static RowSpace tokens() { return {}; }
  bool isTokens() const { return !plan; }

  Value plan;
};

/// Follows `value` back to where its rows come from. A function's arguments
/// hold tokens. Gives nothing for a value that comes from another dialect, or
/// by way of very many ops.
std::optional<RowSpace> getRowSpace(Value value);

/// Emits an error at `op` if its operand `name` is known not to be in the
/// `expected` space.
LogicalResult verifyRowSpace(Operation *op, const Twine &name, Value operand,
                             RowSpace expected);

} // namespace mlir::moe

#endif // MOE_DIALECT_MOE_IR_ROWSPACE_H
