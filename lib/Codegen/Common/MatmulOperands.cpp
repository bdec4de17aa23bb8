//===- MatmulOperands.cpp - What every matmul kernel looks up -------------===//

#include "moe/Codegen/Common/MatmulOperands.h"

#include "moe/Codegen/Common/ScalarMath.h"

using namespace mlir;
using namespace mlir::moegpu;

Int moegpu::findColumn(MatmulOp op, Int n) {
  return op.getGating()
             ? n / kFragmentSize / 2 * kFragmentSize + n % kFragmentSize
             : n;
}

Int moegpu::findWeightRow(MatmulOp op, Int column, Int n) {
  column = (column + findColumn(op, n)).min(op.getColumns() - 1);
  if (!op.getGating())
    return column;
  Int isUp = n / kFragmentSize % 2;
  return op.getGating() == moe::Gating::Stacked
             ? column + isUp * op.getColumns()
             : column * 2 + isUp;
}

Value moegpu::loadOfWeightRow(KernelBuilder &b, MatmulOp op, Value vectors,
                              Value ofShared, Int expert, Int row) {
  auto load = [&] {
    return op.getTiles() ? b.load(vectors, {expert, row})
                         : b.load(vectors, row);
  };
  Value value = ofShared ? b.whenOr(expert < op.getNumExperts(), load,
                                    [&] { return b.load(ofShared, row); })
                         : load();
  return moe::convertFloat(b, value, b.getF32Type());
}

KernelBuilder::Values
moegpu::loadEpilogueInput(KernelBuilder &b, Value input,
                          std::optional<moe::Gating> gating, int64_t width,
                          Int row, Int column) {
  Int own = column.min(width - 1);
  SmallVector<Int, 2> columns = {moe::getWidth(input) > 1 ? own : b.i32(0)};
  if (countArguments(input, gating, width) == 2) {
    bool isStacked = gating == moe::Gating::Stacked;
    columns = {isStacked ? own : own * 2,
               isStacked ? own + width : own * 2 + 1};
  }
  bool isVector = cast<MemRefType>(input.getType()).getRank() == 1;
  return llvm::map_to_vector(columns, [&](Int index) {
    Value value = isVector ? b.load(input, index) : b.load(input, {row, index});
    return moe::convertFloat(b, value, b.getF32Type());
  });
}

int64_t moegpu::getRowBytes(Value buffer) {
  return moe::getWidth(buffer) *
         getElementTypeOrSelf(buffer).getIntOrFloatBitWidth() / 8;
}
