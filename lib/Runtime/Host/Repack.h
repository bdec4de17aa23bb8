//===- Repack.h - Undoing quantisers' packings ------------------*- C++ -*-===//

#ifndef MOE_LIB_RUNTIME_HOST_REPACK_H
#define MOE_LIB_RUNTIME_HOST_REPACK_H

#include "moe/Runtime/Host/Tensor.h"

#include <vector>

namespace mlir::moe {

/// Returns a byte for each nibble along the last dimension. AWQ's words hold
/// the even ones of eight first.
TensorView unpackNibbles(const TensorView &tensor, bool isAwq = false);

/// Undoes that, for an even number of bytes in each row.
TensorView packNibbles(const TensorView &tensor);

/// Adds `term` to each element, which wraps round. They have up to 32 bits.
TensorView addToIntegers(const TensorView &tensor, uint32_t term);

/// Returns the indices in the order of their groups, which must be equally
/// large and numbered from 0.
std::optional<std::vector<int32_t>> sortByGroup(const TensorView &groups);

/// Index i along `dim` takes the tensor's `order[i]`.
TensorView reorder(const TensorView &tensor, size_t dim,
                   llvm::ArrayRef<int32_t> order);

/// Returns a tensor whose dimension `dim` counts `parts`, which have one shape.
TensorView stack(llvm::ArrayRef<TensorView> parts, size_t dim);

/// Returns `1 / x`, in f32.
TensorView getReciprocals(const TensorView &tensor);

} // namespace mlir::moe

#endif // MOE_LIB_RUNTIME_HOST_REPACK_H
