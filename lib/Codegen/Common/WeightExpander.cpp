//===- WeightExpander.cpp - Decoding transposed weights -------------------===//

#include "moe/Codegen/Common/WeightExpander.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/MatmulOperands.h"
#include "moe/Codegen/Common/PairDecoder.h"
#include "moe/Codegen/Common/ScalarMath.h"

using namespace mlir;
using namespace mlir::moegpu;
using Values = KernelBuilder::Values;

WeightExpander::WeightExpander(AddressBuilder &b, MatmulOp op, Int expert,
                               Int column)
    : b(b), op(op), schedule(*op.getSchedule()), format(op.getExpandedAttr()),
      element(getElementTypeOrSelf(op.getInput())), expert(expert),
      column(column) {}

/// Eight neighbours take two runs of four lines, and so store to all banks.
std::pair<Int, Int> WeightExpander::locate(Int piece) {
  int pairs = schedule.getWeightRows() / (2 * kRunLength);
  return {piece / 8 / pairs * 4 + piece / 2 % 4,
          (piece / 8 % pairs * 2 + piece % 2) * kRunLength};
}

Value WeightExpander::address(Value buffer, Int row, Int byte) {
  auto [matrix, expertBytes] = b.addressMatrix(buffer);
  if (op.getTiles())
    matrix = b.offset(matrix, expert.toI64() * expertBytes);
  return b.offset(b.offset(matrix, byte), row.toI64() * getRowBytes(buffer));
}

Values WeightExpander::load(Int piece, Int k) {
  auto [line, left] = locate(piece);
  Value weights = op.getWeights();
  int64_t packing = format.getPacking();
  Int row = (k + line).min(op.getWeights().getType().getShape().end()[-2] - 1);
  Int first =
      (column + left).min(moe::getWidth(weights) * packing - kRunLength);
  Values loaded = {LLVM::LoadOp::create(
      b, VectorType::get(kRunLength / packing / kWordBytes, b.getI32Type()),
      address(weights, row, first / packing), kVectorBytes)};

  int64_t bytes = format.getScaleBytes(element),
          block = format.getBlockColumns();
  for (int64_t own = 0; own < kRunLength; own += block)
    loaded.push_back(LLVM::LoadOp::create(
        b, b.getIntegerType(8 * bytes),
        address(op.getScales(), row / format.getBlockRows(),
                (first + own) / block * bytes),
        bytes));
  if (Value channels = op.getChannelScales())
    loaded.push_back(
        loadOfWeightRow(b, op, channels, /*ofShared=*/nullptr, expert, row));
  return loaded;
}

void WeightExpander::expand(Int piece, ValueRange loaded,
                            function_ref<void(Value, Int, Int)> store) {
  auto [line, left] = locate(piece);
  // Only a bf16 has the range for weights that still lack their channel's
  // scale.
  Type decoded = op.getChannelScales() ? b.getBF16Type() : element;
  PairDecoder decoder(b,
                      moe::FormatAttr::get(b.getContext(), format.getEncoding(),
                                           1, kRunLength,
                                           /*powerOfTwo=*/false),
                      decoded);
  int64_t wordsPerVector = kVectorElements / format.getPacking() / kWordBytes;
  for (int64_t own = 0; own < kRunLength; own += kVectorElements) {
    Value bits = loaded[1 + own / format.getBlockColumns()];
    PairDecoder::Scale scale =
        decoder.getScale(vector::BroadcastOp::create(
                             b, VectorType::get(1, bits.getType()), bits),
                         0);
    Codes codes;
    for (int64_t word = 0; word < wordsPerVector; ++word)
      codes.push_back(b(vector::ExtractOp::create(
          b, loaded[0], own / kVectorElements * wordsPerVector + word)));
    Values pairs;
    for (int pair = 0; pair < kPairsPerRun; ++pair)
      pairs.push_back(decoder.decode(codes, pair, scale));

    auto wordsType = VectorType::get(kPairsPerRun, b.getI32Type());
    Value values = LLVM::BitcastOp::create(
        b, VectorType::get(kVectorElements, decoded),
        vector::FromElementsOp::create(b, wordsType, pairs));
    values = vector::ShuffleOp::create(
        b, values, values, ArrayRef<int64_t>{0, 2, 4, 6, 1, 3, 5, 7});
    if (op.getChannelScales()) {
      values = moe::convertFloat(b, values, b.getF32Type());
      values = arith::MulFOp::create(
          b, values,
          vector::BroadcastOp::create(b, values.getType(),
                                      makeUpForNvfp4(b, loaded.back())));
      values = moe::convertFloat(b, values, element);
    }
    store(LLVM::BitcastOp::create(b, wordsType, values), line, left + own);
  }
}
