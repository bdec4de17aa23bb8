//===- ScalarMath.h - Arithmetic that every target shares -------*- C++ -*-===//
//
// Each function takes scalars or vectors alike.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_CODEGEN_COMMON_SCALARMATH_H
#define MOE_CODEGEN_COMMON_SCALARMATH_H

#include "mlir/IR/Builders.h"
#include "moe/Dialect/Moe/IR/Moe.h"

namespace mlir::moe {

/// Extends or rounds `value` to `elementType`.
Value convertFloat(ImplicitLocOpBuilder &b, Value value, Type elementType);

/// Returns 1 / (1 + exp(-x)).
Value createSigmoid(ImplicitLocOpBuilder &b, Value x);

/// Applies a score function that takes each logit by itself: any but softmax.
Value createScore(ImplicitLocOpBuilder &b, ScoreFunction function, Value logit);

/// Returns weight / (sum + epsilon), or with `clamp` weight / max(sum,
/// epsilon), or zero where that would divide by zero.
Value createRenormalized(ImplicitLocOpBuilder &b, Value weight, Value sum,
                         float epsilon, bool clamp);

/// Maps f32 keys to i32 ranks whose unsigned order is `moe.route`'s: the zeros
/// are equal and NaN is lowest. No key has rank 0, which can therefore mark an
/// expert that is no candidate.
Value createRank(ImplicitLocOpBuilder &b, Value key);

/// Inverts `createRank`.
Value createKeyOfRank(ImplicitLocOpBuilder &b, Value rank);

/// Clones a scalar body at the insertion point and returns what it yields.
Value cloneScalarBody(OpBuilder &b, Region &body, ValueRange arguments);

/// Adds the results of `op` to the constants that are `known`, as null where
/// they do not fold to one.
void foldConstants(Operation &op, DenseMap<Value, Attribute> &known);

/// Halves the positive f32 `value` for as long as it stays at least `least`.
Value halveDownTo(ImplicitLocOpBuilder &b, Value value, Value least);

} // namespace mlir::moe

#endif // MOE_CODEGEN_COMMON_SCALARMATH_H
