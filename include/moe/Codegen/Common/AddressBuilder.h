//===- AddressBuilder.h - Kernels on raw pointers ---------------*- C++ -*-===//

#ifndef MOE_CODEGEN_COMMON_ADDRESSBUILDER_H
#define MOE_CODEGEN_COMMON_ADDRESSBUILDER_H

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "moe/Codegen/Common/KernelBuilder.h"

namespace mlir::moegpu {

class AddressBuilder : public KernelBuilder {
public:
  using KernelBuilder::KernelBuilder;

  Type pointerType(NVVM::NVVMMemorySpace space);

  /// Adds a byte offset to a pointer.
  Value offset(Value pointer, Int::Operand bytes);

  /// Returns the global address of a matrix's first element, and the bytes from
  /// one of its rows to the next.
  std::pair<Value, Int> addressMatrix(Value matrix);
};

} // namespace mlir::moegpu

#endif // MOE_CODEGEN_COMMON_ADDRESSBUILDER_H
