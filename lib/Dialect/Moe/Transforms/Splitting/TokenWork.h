//===- TokenWork.h - The ops that can run on a part of the tokens -*- C++ -*-=//

#ifndef MOE_LIB_DIALECT_MOE_TRANSFORMS_SPLITTING_TOKENWORK_H
#define MOE_LIB_DIALECT_MOE_TRANSFORMS_SPLITTING_TOKENWORK_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Builders.h"

namespace mlir::moe {

/// The ops of one block that treat each token on its own, so that they give
/// the same results when they run once for each part of the tokens.
struct TokenWork {
  /// These emit an error at an op that might mix tokens. They move the ops that
  /// use the work's outputs behind all of it.
  static FailureOr<TokenWork> find(func::FuncOp layer);
  static FailureOr<TokenWork> find(scf::ForOp chunks);

  /// Makes the outputs' users take `values`, and erases the work.
  void replaceWith(ValueRange values);

  /// The values with a row for each token. There is at least one.
  SmallVector<Value> inputs;
  /// The token counts of ranks.
  SmallVector<Value> rankCounts;
  SmallVector<Operation *> ops;
  /// Each has a row for each token, or else is a sum over the tokens.
  SmallVector<Value> outputs;
};

/// A run of rows.
struct RowRange {
  Value first;
  Value count;
};

Value extractRows(ImplicitLocOpBuilder &b, Value tensor, RowRange range);
Value insertRows(ImplicitLocOpBuilder &b, Value rows, Value tensor,
                 RowRange range);

/// Returns `total + counts`, in the place of `total`.
Value addCounts(ImplicitLocOpBuilder &b, Value total, Value counts);

/// Returns how many of `tokens` fall in the chunk that starts at `first`.
Value createChunkRows(ImplicitLocOpBuilder &b, Value tokens, Value first,
                      int64_t chunkSize);

} // namespace mlir::moe

#endif // MOE_LIB_DIALECT_MOE_TRANSFORMS_SPLITTING_TOKENWORK_H
