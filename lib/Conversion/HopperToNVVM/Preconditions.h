//===- Preconditions.h - Which tile ops go with which rings -----*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_HOPPERTONVVM_PRECONDITIONS_H
#define MOE_LIB_CONVERSION_HOPPERTONVVM_PRECONDITIONS_H

#include "mlir/IR/Operation.h"

namespace mlir::moegpu {

/// Emits an error if `op` is a tile op whose operands do not suit the layout of
/// its ring. The patterns take that for granted.
LogicalResult verifyPreconditions(Operation *op);

} // namespace mlir::moegpu

#endif // MOE_LIB_CONVERSION_HOPPERTONVVM_PRECONDITIONS_H
