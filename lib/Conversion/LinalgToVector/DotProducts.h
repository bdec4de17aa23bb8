//===- DotProducts.h - The matrix product's inner kernel --------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_LINALGTOVECTOR_DOTPRODUCTS_H
#define MOE_LIB_CONVERSION_LINALGTOVECTOR_DOTPRODUCTS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::moe {

struct Processor {
  bool hasAVX512, hasBF16Dot, hasAMX;
};

/// Rewrites `op` into vector ops, if `ProductBody` matches it.
LogicalResult rewriteAsDotProducts(RewriterBase &rewriter, linalg::LinalgOp op,
                                   Processor processor);

} // namespace mlir::moe

#endif // MOE_LIB_CONVERSION_LINALGTOVECTOR_DOTPRODUCTS_H
