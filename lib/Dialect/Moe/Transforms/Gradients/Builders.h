//===- Builders.h - Small ops that gradients are made of --------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOE_TRANSFORMS_GRADIENTS_BUILDERS_H
#define MOE_LIB_DIALECT_MOE_TRANSFORMS_GRADIENTS_BUILDERS_H

#include "moe/Codegen/Common/Elementwise.h"

namespace mlir::moe {

/// Returns an uninitialised tensor. Its rows, if any, are those of `like`.
Value createEmpty(ImplicitLocOpBuilder &b, Type type, Value like);
Value createZeros(ImplicitLocOpBuilder &b, Type type, Value like);

/// Returns the type of `tensor` with other elements.
RankedTensorType withElement(Value tensor, Type element);

/// Maps tensors of one shape, of any rank. The body works on `f32`.
Value mapElements(ImplicitLocOpBuilder &b, Type element, ValueRange inputs,
                  BodyFn body);

/// Returns `tensor` itself if it has such elements.
Value convertElements(ImplicitLocOpBuilder &b, Value tensor, Type element);

Value addElements(ImplicitLocOpBuilder &b, Type element, ValueRange terms);

/// Returns an `f32` column with the sum of each row.
Value sumColumns(ImplicitLocOpBuilder &b, Value rows);

/// Returns `tensor` with this shape, which has the same rows if it has any.
Value reshape(ImplicitLocOpBuilder &b, Value tensor, ArrayRef<int64_t> shape);

} // namespace mlir::moe

#endif // MOE_LIB_DIALECT_MOE_TRANSFORMS_GRADIENTS_BUILDERS_H
