//===- Route.h - moe.route in upstream ops ----------------------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_MOETOLINALG_ROUTE_H
#define MOE_LIB_CONVERSION_MOETOLINALG_ROUTE_H

#include "mlir/IR/Builders.h"
#include "moe/Dialect/Moe/IR/Moe.h"

namespace mlir::moe {

/// Builds the ids and the weights of `op`.
SmallVector<Value> createRouting(ImplicitLocOpBuilder &b, RouteOp op);

} // namespace mlir::moe

#endif // MOE_LIB_CONVERSION_MOETOLINALG_ROUTE_H
