//===- Preconditions.h - Which tile ops go with which pipelines -*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_HOPPERTONVVM_PRECONDITIONS_H
#define MOE_LIB_CONVERSION_HOPPERTONVVM_PRECONDITIONS_H

#include "mlir/IR/Operation.h"

namespace mlir::moegpu::hopper {

/// Emits an error if `op` is a tile op whose operands do not suit the layout of
/// its pipeline. The patterns take that for granted.
LogicalResult verifyPreconditions(Operation *op);

} // namespace mlir::moegpu::hopper

#endif // MOE_LIB_CONVERSION_HOPPERTONVVM_PRECONDITIONS_H
