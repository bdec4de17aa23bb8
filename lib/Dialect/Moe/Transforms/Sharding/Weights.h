//===- Weights.h - Cutting weights into shards ------------------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_WEIGHTS_H
#define MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_WEIGHTS_H

#include "moe/Dialect/Moe/IR/Moe.h"

namespace mlir::moe {

/// Returns the weights of `op`, and its scales and bias where it has them.
SmallVector<Value> getWeightTensors(MatmulOpInterface op);

/// Returns true for an argument of the function that has one use, and so can be
/// cut to suit that.
bool isOwnWeight(Value value);
bool ownsWeights(MatmulOpInterface op);

void setDimSize(Value value, int64_t dim, int64_t size);

/// Makes such an argument a shard of `size` along `split`'s dimension. The
/// function's type is left to the caller.
void splitWeight(Value weight, SplitAttr split, int64_t size);

/// Gives all of `bias` to the first rank of `axis`, and zeros to the others.
void leaveToOneRank(Value bias, Axis axis);

/// Leaves the vectors that `op` adds to rows that are partial over `axis` to
/// one rank of it.
void countBiasesOnce(ElementwiseOp op, Axis axis);

/// How the rows or the columns of a product's matrices are shared out.
struct Cut {
  /// Applies this to a tensor whose elements stand for `step` indices each.
  void apply(Value weight, int64_t dimFromEnd, int64_t step = 1) const;

  /// Applies this to scales, in finer blocks of `newBlock` indices.
  void applyToScales(Value scales, int64_t dimFromEnd, int64_t block,
                     int64_t newBlock) const;

  Axis axis;
  int64_t whole, share, parts;
};

/// Shares out the result's columns.
void cutWidth(MatmulOpInterface op, const Cut &cut);

/// Shares out the input's columns, which leaves the result partial.
void cutDepth(MatmulOpInterface op, const Cut &cut, int64_t ranks);

} // namespace mlir::moe

#endif // MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_WEIGHTS_H
