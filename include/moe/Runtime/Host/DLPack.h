//===- DLPack.h - Tensors of other frameworks -------------------*- C++ -*-===//

#ifndef MOE_RUNTIME_HOST_DLPACK_H
#define MOE_RUNTIME_HOST_DLPACK_H

#include <cstdint>

struct DLManagedTensor;

namespace mlir::moe {

/// A tensor on the host or a GPU. It owns nothing, and has a C layout.
struct StridedTensor {
  static constexpr int32_t kHost = -1;

  void *data;
  /// As a manifest spells it, or null for a type that no layer takes.
  const char *dtype;
  /// The GPU's index, or `kHost`.
  int32_t device;
  int32_t rank;
  const int64_t *shape;
  /// In elements. Null if the tensor is dense and row-major.
  const int64_t *strides;
};

/// Views a tensor of the host's or of CUDA's, for as long as it lives.
StridedTensor importDLPack(const DLManagedTensor &managed);

/// The result's deleter calls `release(owner)`, from any thread. Returns null
/// for a type that no layer takes.
DLManagedTensor *exportDLPack(const StridedTensor &tensor, void *owner,
                              void (*release)(void *));

/// Calls the deleter of a tensor that no consumer has taken.
void deleteDLPack(DLManagedTensor *managed);

} // namespace mlir::moe

#endif // MOE_RUNTIME_HOST_DLPACK_H
