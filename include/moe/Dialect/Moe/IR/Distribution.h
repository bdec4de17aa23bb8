//===- Distribution.h - Partial and complete values -------------*- C++ -*-===//

#ifndef MOE_DIALECT_MOE_IR_DISTRIBUTION_H
#define MOE_DIALECT_MOE_IR_DISTRIBUTION_H

#include "mlir/IR/Operation.h"
#include "moe/Dialect/Moe/IR/Enums.h"

#include <string>

namespace mlir::moe {

/// A set of axes, by the bits of `Axis`. An axis of one rank is in no set.
using Axes = uint32_t;

/// How a value is spread over the ranks.
struct Distribution {
  /// Marks rows that an all-to-all has delivered, as `gathered`.
  static constexpr Axes kReceived = 4;

  /// These give the fields in words.
  static std::string describe(Axes axes);
  std::string describeSum() const;
  std::string describeTokens() const;

  /// Only the sum over these axes means anything.
  Axes partial = 0;
  /// The columns are shared out over these.
  Axes columns = 0;
  /// The rows are the tokens of all the ranks of these.
  Axes gathered = 0;
  /// Of ids and plans: the experts are shared out over these.
  Axes experts = 0;
  /// Of ids and plans: the experts stand for ranks.
  bool namesRanks = false;
};

/// One forward walk over a function with a mesh, in which each op's
/// `inferDistribution` sets that of its results. Nothing is remembered, so no
/// edit of the IR can leave a stale answer.
class DistributionAnalysis {
public:
  /// Emits an error at the first op that misuses a value.
  static LogicalResult verify(Operation *function);

  /// Nothing is known of a value that comes from no rows, such as a new tensor.
  bool knows(Value value) const { return known.contains(value); }
  /// Returns true if such a value is complete, since it is not blank.
  bool isConstant(Value value) const { return constants.contains(value); }
  Distribution get(Value value) const { return known.lookup(value); }
  LogicalResult set(ValueRange values, Distribution distribution);

  Axes getAxes(Axis axis) const;
  /// The axes that share out a dimension of a weight.
  Axes getSplitAxes(Value weights, int64_t dimFromEnd, bool once = false) const;
  /// The axes whose ranks hold the same tokens as `value` does here.
  Axes getAxesWithSameTokens(const Distribution &value) const;

  LogicalResult expectComplete(Operation *op, Value operand) const;
  LogicalResult expectSameTokens(Operation *op) const;

  /// The rule for an op that works on each row by itself. It follows from the
  /// op's `getColumnUse` and `getLinearity`.
  LogicalResult visitRowwise(Operation *op);
  /// The rule for a `result` that takes or adds elements of `values`.
  LogicalResult visitJoin(Operation *op, ValueRange values, Value result);
  /// The rule for an op of which nothing is known. Its results are complete.
  LogicalResult visitOpaque(Operation *op);

private:
  explicit DistributionAnalysis(Operation *function) : function(function) {}

  LogicalResult visitRegions(Operation *op);
  LogicalResult visitControlFlow(Operation *op);
  LogicalResult visitReturn(Operation *op);
  LogicalResult visit(Operation *op);

  Operation *function;
  DenseMap<Value, Distribution> known;
  DenseSet<Value> constants;
};

} // namespace mlir::moe

#endif // MOE_DIALECT_MOE_IR_DISTRIBUTION_H
