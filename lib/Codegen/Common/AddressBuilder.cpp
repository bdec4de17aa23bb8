//===- AddressBuilder.cpp - Kernels on raw pointers -----------------------===//

#include "moe/Codegen/Common/AddressBuilder.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::moegpu;

Type AddressBuilder::pointerType(NVVM::NVVMMemorySpace space) {
  return getType<LLVM::LLVMPointerType>(static_cast<unsigned>(space));
}

Value AddressBuilder::offset(Value pointer, Int::Operand bytes) {
  return LLVM::GEPOp::create(*this, pointer.getType(), getI8Type(), pointer,
                             ValueRange(bytes.get(*this, getI32Type())),
                             LLVM::GEPNoWrapFlags::inbounds);
}

std::pair<Value, Int> AddressBuilder::addressMatrix(Value matrix) {
  KernelBuilder &b = *this;
  auto metadata = memref::ExtractStridedMetadataOp::create(b, matrix);
  int bytes = cast<MemRefType>(matrix.getType()).getElementTypeBitWidth() / 8;
  Int address = b(memref::ExtractAlignedPointerAsIndexOp::create(b, matrix)) +
                b(metadata.getOffset()) * bytes;
  return {LLVM::IntToPtrOp::create(b,
                                   pointerType(NVVM::NVVMMemorySpace::Global),
                                   Value(address.toI64())),
          (b(metadata.getStrides().front()) * bytes).toI64()};
}
