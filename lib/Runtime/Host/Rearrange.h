//===- Rearrange.h - From a stored tensor to a weight's part ----*- C++ -*-===//

#ifndef MOE_LIB_RUNTIME_HOST_REARRANGE_H
#define MOE_LIB_RUNTIME_HOST_REARRANGE_H

#include "moe/Runtime/Host/Tensor.h"

#include <optional>

namespace mlir::moe {

/// Takes `tensor` to have `shape`, if one only lacks sizes of 1 of the other.
/// For bytes, which hold packed values, the last dimension may also be stored
/// as wider integers or as several dimensions.
std::optional<TensorView> viewAs(const TensorView &tensor,
                                 llvm::ArrayRef<int64_t> shape,
                                 const DType &dtype);

/// Swaps the last two dimensions.
TensorView transposeMatrices(const TensorView &tensor);

/// Returns a tensor of `shape` whose index i is `tensor`'s i / factor, in each
/// dimension.
TensorView repeatElements(const TensorView &tensor,
                          llvm::ArrayRef<int64_t> factors,
                          llvm::ArrayRef<int64_t> shape);

/// Returns a copy whose elements are of `dtype`.
TensorView convertTensor(const TensorView &tensor, const DType &dtype);

/// Whether `tensor` keeps its values as `dtype`.
bool isExact(const TensorView &tensor, const DType &dtype);

/// Returns, in f32, what rounding to `dtype` takes from each element.
TensorView getRemainder(const TensorView &tensor, const DType &dtype);

} // namespace mlir::moe

#endif // MOE_LIB_RUNTIME_HOST_REARRANGE_H
