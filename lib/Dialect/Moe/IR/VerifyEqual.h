//===- VerifyEqual.h - The ops' most common check ---------------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOE_IR_VERIFYEQUAL_H
#define MOE_LIB_DIALECT_MOE_IR_VERIFYEQUAL_H

#include "mlir/IR/Operation.h"

namespace mlir::moe {

/// Emits "<lhs> is <a>, but <rhs> is <b>" unless the two values agree.
template <typename T>
LogicalResult verifyEqual(Operation *op, const Twine &lhsName, T lhs,
                          const Twine &rhsName, T rhs) {
  if (lhs == rhs)
    return success();
  return op->emitOpError() << lhsName << " is " << lhs << ", but " << rhsName
                           << " is " << rhs;
}

} // namespace mlir::moe

#endif // MOE_LIB_DIALECT_MOE_IR_VERIFYEQUAL_H
