//===- Rows.h - What ops do to the rows of tokens ---------------*- C++ -*-===//

#ifndef MOE_DIALECT_MOE_IR_ROWS_H
#define MOE_DIALECT_MOE_IR_ROWS_H

#include "mlir/IR/Operation.h"

#include <optional>

namespace mlir::moe {

/// Returns true if the first dimension is dynamic.
bool hasDynamicRows(Value value);

/// Returns true for a tensor in which only the first dimension is dynamic.
bool hasRows(Value value);

/// Where the rows of an op's result come from.
struct RowOrigin {
  enum Kind : uint8_t {
    Unknown,
    /// They are those of `source`, or as many as an index `source` says.
    SameAs,
    /// They are tokens, as many as `source` has. If that is null, they are
    /// other ranks' too.
    Tokens,
    /// They are the tokens that the caller gave this rank.
    OwnTokens,
    /// They are the expert rows of the plan `source`.
    ExpertRows
  };

  /// The expert rows of a plan that `op` gives or takes, or else the rows of
  /// its first operand that has any.
  static RowOrigin getDefault(Operation *op);

  Kind kind = Unknown;
  Value source = nullptr;
};

/// How the columns of an op's result depend on those of an operand.
enum class ColumnUse : uint8_t {
  /// Each may depend on the whole row.
  Whole,
  /// The operand has one value for all of them.
  Broadcast,
  /// Each depends on its own column, or on its own run of neighbours.
  Same,
  /// Each depends on its own column in both halves of the operand.
  Stacked
};

/// How an op depends on some of its operands, taken together.
struct Linearity {
  /// That of a scalar body, in these arguments.
  static Linearity get(Region &body,
                       function_ref<bool(unsigned argument)> isVariable);
  /// That of an op with such a body. Any other op is taken to be not linear.
  static Linearity getDefault(Operation *op,
                              function_ref<bool(OpOperand &)> isVariable);

  /// The sum of the op's results is then its result for the sums.
  bool isLinear() const { return !obstacle && isUsed; }

  /// The first op that is not linear, or null.
  Operation *obstacle = nullptr;
  /// Whether all that is wrong with that op is a constant term.
  bool addsConstant = false;
  /// Whether the result depends on the variables at all.
  bool isUsed = false;
};

/// Returns the operands of `op`, and what its regions take from outside.
SetVector<Value> getUsedValues(Operation *op);

/// What a row of an op's results depends on.
enum class RowAccess : uint8_t {
  /// The same row of its operands, and weights.
  Own,
  /// Those, and its own place in the batch.
  Positioned,
  /// Other rows too, as far as can be told.
  Mixed
};

/// Tells that of an op of `linalg` or `tensor`.
RowAccess getRowAccess(Operation *op);

/// Returns true if `op` computes each column of its one result by itself.
bool isColumnwise(Operation *op);

/// Returns true if `op` is a dense product that is linear in its input.
bool isLinearProjection(Operation *op);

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

#endif // MOE_DIALECT_MOE_IR_ROWS_H
