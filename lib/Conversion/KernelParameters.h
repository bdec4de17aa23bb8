//===- KernelParameters.h - How a kernel takes a memref ---------*- C++ -*-===//
//
// The driver copies each parameter at every launch. So of a memref's descriptor
// a kernel takes only the aligned pointer and what the type leaves dynamic.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_LIB_CONVERSION_KERNELPARAMETERS_H
#define MOE_LIB_CONVERSION_KERNELPARAMETERS_H

#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/SmallVector.h"

namespace mlir::moe {

/// Returns the fields that follow a descriptor's two pointers: the offset, the
/// sizes and the strides. Those that are passed are `ShapedType::kDynamic`.
inline SmallVector<int64_t> getLayoutFields(MemRefType type) {
  auto [strides, offset] = type.getStridesAndOffset();
  SmallVector<int64_t> fields = {offset};
  llvm::append_range(fields, type.getShape());
  llvm::append_range(fields, strides);
  return fields;
}

} // namespace mlir::moe

#endif // MOE_LIB_CONVERSION_KERNELPARAMETERS_H
