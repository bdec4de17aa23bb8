//===- TokenGatherer.h - A value for the tokens of many ranks ---*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_TOKENGATHERER_H
#define MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_TOKENGATHERER_H

#include "mlir/IR/IRMapping.h"
#include "moe/Dialect/Moe/IR/Moe.h"

namespace mlir::moe {

/// Gives values of this rank's tokens for the tokens of a whole axis. What is
/// computed row by row, as routing is, is computed again from gathered inputs:
/// that costs less than one more collective. All ops are in one block.
class TokenGatherer {
public:
  TokenGatherer(Axis axis, ValueRange counts) : axis(axis), counts(counts) {}

  /// Makes use of a gather that is already there, if it is of the same tokens.
  void reuse(AllGatherOp op);

  /// Returns true if `get` would add no collective.
  bool isAtHand(Value value) const;

  Value get(Value value);

private:
  bool isMissing(Value value) const;
  /// Gathers `value`, or computes it again from operands that are gathered.
  void add(Value value);

  Axis axis;
  SmallVector<Value> counts;
  IRMapping gathered;
};

} // namespace mlir::moe

#endif // MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_TOKENGATHERER_H
