//===- DotProducts.h - The matrix product's inner kernel --------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_LINALGTOVECTOR_DOTPRODUCTS_H
#define MOE_LIB_CONVERSION_LINALGTOVECTOR_DOTPRODUCTS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::moe {

/// The f32 values in an AVX2 register.
constexpr int64_t kLanes = 8;

/// Rewrites a product of buffers into vector ops, if both its inputs are
/// contiguous along a static K and it sums in f32.
LogicalResult rewriteAsDotProducts(RewriterBase &rewriter,
                                   linalg::MatmulTransposeBOp op);

} // namespace mlir::moe

#endif // MOE_LIB_CONVERSION_LINALGTOVECTOR_DOTPRODUCTS_H
