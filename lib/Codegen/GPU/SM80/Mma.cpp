//===- Mma.cpp - A warp's fragments and their products --------------------===//

#include "Mma.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::moegpu;
using Values = KernelBuilder::Values;

Values ampere::loadMatrices(AddressBuilder &b, Value address, bool transposes) {
  constexpr int kCount = 4;
  Value loaded = NVVM::LdMatrixOp::create(
      b,
      LLVM::LLVMStructType::getLiteral(
          b.getContext(), SmallVector<Type>(kCount, b.getI32Type())),
      address, kCount, transposes ? NVVM::MMALayout::col : NVVM::MMALayout::row,
      b.getAttr<NVVM::LdStMatrixShapeAttr>(kFragmentSize, kFragmentSize),
      NVVM::LdStMatrixEltType::B16);
  Values words;
  for (int index = 0; index < kCount; ++index)
    words.push_back(LLVM::ExtractValueOp::create(b, loaded, index));
  return words;
}

Value ampere::addressFragments(AddressBuilder &b, Value panel, int pitch) {
  Int lane = b.laneId();
  Int line = lane / kMmaSize * kFragmentSize + lane % kFragmentSize;
  return b.offset(panel,
                  line * pitch + lane / kFragmentSize % 2 * kVectorBytes);
}

Value ampere::multiply(AddressBuilder &b, Type element, Value sums,
                       ValueRange lhs, ValueRange rhs) {
  auto asOperands = [&](ValueRange words) {
    return llvm::map_to_vector(words, [&](Value word) -> Value {
      if (!element.isF16())
        return word;
      return LLVM::BitcastOp::create(b, VectorType::get(2, element), word);
    });
  };
  Values results = vector::ToElementsOp::create(b, sums).getResults();
  Type type = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(kRegisters, b.getF32Type()));
  Value product;
  if (isa<Float8E4M3FNType>(element)) {
    // `nvvm.mma.sync` refuses e4m3.
    product =
        LLVM::CallIntrinsicOp::create(
            b, type,
            b.getStringAttr("llvm.nvvm.mma.m16n8k32.row.col.f32.e4m3.e4m3.f32"),
            llvm::to_vector(llvm::concat<Value>(lhs, rhs, results)))
            .getResults();
  } else {
    auto half = element.isBF16() ? NVVM::MMATypes::bf16 : NVVM::MMATypes::f16;
    product = NVVM::MmaOp::create(
        b, type, asOperands(lhs), asOperands(rhs), results,
        ArrayRef<int64_t>{kMmaSize, kFragmentSize, kMmaBytes / kElementBytes},
        /*b1Op=*/std::nullopt, /*intOverflow=*/std::nullopt,
        std::array{half, half},
        std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  }
  for (auto [index, result] : llvm::enumerate(results))
    result = LLVM::ExtractValueOp::create(b, product, index);
  return vector::FromElementsOp::create(b, sums.getType(), results);
}

Value ampere::addressSharedMemory(AddressBuilder &b, int bytes) {
  Int start = b(memref::ExtractAlignedPointerAsIndexOp::create(
      b, b.viewSharedWords(0, bytes / kWordBytes)));
  return LLVM::IntToPtrOp::create(
      b, b.pointerType(NVVM::NVVMMemorySpace::Shared), Value(start.toI32()));
}
