//===- RowCounts.h - Which values have as many rows -------------*- C++ -*-===//

#ifndef MOE_DIALECT_MOE_ANALYSIS_ROWCOUNTS_H
#define MOE_DIALECT_MOE_ANALYSIS_ROWCOUNTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::moe {

/// Follows the row counts of a layer forward, through moe and upstream ops. A
/// count is named by a value: the first input for the tokens, a plan for its
/// expert rows, and otherwise the value where the count arises.
class RowCounts {
public:
  explicit RowCounts(func::FuncOp layer);

  /// Names the rows of a tensor, the tokens of a plan, or an index.
  Value get(Value value) const { return known.lookup_or(value, value); }

  Value getTokens() const { return tokens; }

  /// Emits an error at a result of dynamic size that has not one row for each
  /// token, which is all that the caller's buffer has room for.
  LogicalResult verifyResults(bool allowUnknown) const;

  /// Returns what `count` names, in words.
  StringRef describe(Value count) const;

private:
  /// Gives null unless all of `values` have one count.
  Value getCommon(ArrayRef<Value> values) const;
  Value find(OpResult result) const;
  void visit(Block &block);

  Operation *terminator;
  Value tokens;
  DenseMap<Value, Value> known;
};

} // namespace mlir::moe

#endif // MOE_DIALECT_MOE_ANALYSIS_ROWCOUNTS_H
