//===- TiedWeights.h - Weights with several uses ----------------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_TIEDWEIGHTS_H
#define MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_TIEDWEIGHTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::moe {

/// Gives each `moe` op an argument of its own for a weight that has other uses,
/// so that each can cut its own. Afterwards, those that were cut alike become
/// one again, and any other stays a further weight with the same source.
class TiedWeights {
public:
  explicit TiedWeights(func::FuncOp function);

  /// The function's type must be up to date.
  void tie();

private:
  func::FuncOp function;
  /// For each such weight: its argument, and then its copies.
  SmallVector<SmallVector<BlockArgument>> families;
};

} // namespace mlir::moe

#endif // MOE_LIB_DIALECT_MOE_TRANSFORMS_SHARDING_TIEDWEIGHTS_H
