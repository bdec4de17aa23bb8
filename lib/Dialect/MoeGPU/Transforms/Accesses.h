//===- Accesses.h - Which work depends on which -----------------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_ACCESSES_H
#define MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_ACCESSES_H

#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <optional>

namespace mlir::moegpu {

/// A use of some rows of a buffer.
struct Access {
  /// An allocation, or an argument of the function.
  Value buffer;
  /// The slices that lead from it to the rows.
  SmallVector<memref::SubViewOp, 2> slices;
  bool writes;
  /// The operand itself.
  Value view;
};

using Accesses = SmallVector<Access, 0>;

/// Returns what `op` and the ops within it use, unless that cannot be told.
std::optional<Accesses> getAccesses(Operation *op);

/// Returns true if one side may write what the other uses.
bool conflict(const Accesses &lhs, const Accesses &rhs);

/// Returns the op that runs just before `op`, unless it lies in another block.
/// A change of stream or a wait for an event counts as one.
Operation *getPreviousEffect(Operation *op);
Operation *getNextEffect(Operation *op);

} // namespace mlir::moegpu

#endif // MOE_LIB_DIALECT_MOEGPU_TRANSFORMS_ACCESSES_H
