//===- Product.h - Matrix products in upstream ops --------------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_MOETOLINALG_PRODUCT_H
#define MOE_LIB_CONVERSION_MOETOLINALG_PRODUCT_H

#include "Plan.h"
#include "mlir/IR/Builders.h"
#include "moe/Dialect/Moe/IR/Moe.h"

namespace mlir::moe {

/// Returns the result of `op`. `plan` is null for a dense product.
Value createProduct(ImplicitLocOpBuilder &b, MatmulOpInterface op,
                    const Plan *plan);

Value createOuterProduct(ImplicitLocOpBuilder &b, OuterProductOp op,
                         const Plan *plan);

Value createExpertLookup(ImplicitLocOpBuilder &b, Value table,
                         const Plan &plan);

} // namespace mlir::moe

#endif // MOE_LIB_CONVERSION_MOETOLINALG_PRODUCT_H
