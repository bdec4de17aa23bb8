//===- DLPack.cpp - Tensors of other frameworks ---------------------------===//

#include "moe/Runtime/Host/DLPack.h"

#include "moe/Runtime/Host/Tensor.h"
#include "llvm/ADT/STLExtras.h"

#include <dlpack/dlpack.h>

using namespace llvm;
using namespace mlir::moe;

namespace {
struct TypeCode {
  const char *dtype;
  DLDataType type;
};

struct Exported {
  DLManagedTensor managed;
  Shape shape;
  Shape strides;
  void *owner;
  void (*release)(void *);
};
} // namespace

/// Debian's dlpack.h is older than the codes of flags and 8-bit floats.
static constexpr uint8_t kBoolCode = 6;
static constexpr uint8_t kE4M3Code = 10;
static constexpr uint8_t kE8M0Code = 14;

static constexpr TypeCode kTypeCodes[] = {
    {"bf16", {kDLBfloat, 16, 1}},  {"f16", {kDLFloat, 16, 1}},
    {"f32", {kDLFloat, 32, 1}},    {"f64", {kDLFloat, 64, 1}},
    {"f8e4m3", {kE4M3Code, 8, 1}}, {"e8m0", {kE8M0Code, 8, 1}},
    {"u8", {kDLUInt, 8, 1}},       {"i32", {kDLInt, 32, 1}},
    {"i64", {kDLInt, 64, 1}},      {"u8", {kBoolCode, 8, 1}}};

static Shape getDenseStrides(ArrayRef<int64_t> shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim > 1; --dim)
    strides[dim - 2] = strides[dim - 1] * shape[dim - 1];
  return strides;
}

static bool isDense(const DLTensor &tensor) {
  if (!tensor.strides)
    return true;
  ArrayRef<int64_t> shape(tensor.shape, tensor.ndim);
  // A dimension of one element may have any stride.
  for (auto [dim, stride] : enumerate(getDenseStrides(shape)))
    if (shape[dim] > 1 && tensor.strides[dim] != stride)
      return false;
  return true;
}

StridedTensor mlir::moe::importDLPack(const DLManagedTensor &managed) {
  const DLTensor &tensor = managed.dl_tensor;
  const TypeCode *code = find_if(kTypeCodes, [&](const TypeCode &known) {
    return known.type.code == tensor.dtype.code &&
           known.type.bits == tensor.dtype.bits && tensor.dtype.lanes == 1;
  });
  return {static_cast<char *>(tensor.data) + tensor.byte_offset,
          code == std::end(kTypeCodes) ? nullptr : code->dtype,
          tensor.device.device_type == kDLCUDA ? tensor.device.device_id
                                               : StridedTensor::kHost,
          tensor.ndim,
          tensor.shape,
          isDense(tensor) ? nullptr : tensor.strides};
}

DLManagedTensor *mlir::moe::exportDLPack(const StridedTensor &tensor,
                                         void *owner, void (*release)(void *)) {
  const TypeCode *code = find_if(kTypeCodes, [&](const TypeCode &known) {
    return StringRef(known.dtype) == tensor.dtype;
  });
  if (code == std::end(kTypeCodes))
    return nullptr;
  ArrayRef<int64_t> shape(tensor.shape, tensor.rank);
  Shape strides = tensor.strides ? Shape(ArrayRef(tensor.strides, shape.size()))
                                 : getDenseStrides(shape);
  auto *exported = new Exported{{}, Shape(shape), strides, owner, release};
  DLDevice device = tensor.device == StridedTensor::kHost
                        ? DLDevice{kDLCPU, 0}
                        : DLDevice{kDLCUDA, tensor.device};
  auto deleter = [](DLManagedTensor *self) {
    auto *exported = static_cast<Exported *>(self->manager_ctx);
    exported->release(exported->owner);
    delete exported;
  };
  exported->managed = {{tensor.data, device, tensor.rank, code->type,
                        exported->shape.data(), exported->strides.data(),
                        /*byte_offset=*/0},
                       exported,
                       deleter};
  return &exported->managed;
}

void mlir::moe::deleteDLPack(DLManagedTensor *managed) {
  if (managed->deleter)
    managed->deleter(managed);
}
