//===- Decoding.cpp - Weights that pass through registers -----------------===//

#include "Decoding.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

//===----------------------------------------------------------------------===//
// Loading
//===----------------------------------------------------------------------===//

/// TMA's swizzle XORs the index of a 16-byte vector with the bits of its
/// address from 7 up.
static Int findVector(Pipeline &pipeline, Int row, Int vector) {
  int lineBytes = pipeline.layout.weightLineBytes;
  Int line = row * lineBytes;
  return line + ((line / kLineBytes % (lineBytes / kVectorBytes)) ^ vector) *
                    kVectorBytes;
}

SmallVector<Codes> hopper::loadCodes(TileBuilder &b, Pipeline &pipeline,
                                     Int position, Int top, int weightRows,
                                     int k) {
  Value panel = pipeline.weightPanel(position, 0);
  Int strip = top + getStripColumn(b, 0, /*gated=*/false), lane = b.laneId();
  SmallVector<Codes> codes;
  if (pipeline.type.getPacking() == 1) {
    for (int index = 0; index < kCodesPerLoad; ++index) {
      Int row = strip + lane / 4 + getRowOffset(index % weightRows);
      Int byte =
          lane % 4 * kVectorElements + (k + index / weightRows * kRunLength);
      Value words = b.loadShared(
          VectorType::get(2, b.getI32Type()),
          b.offset(panel, findVector(pipeline, row, byte / kVectorBytes) +
                              byte % kVectorBytes));
      codes.push_back(splitCodes(b, words));
    }
    return codes;
  }

  // Each 8 lanes give the addresses for one word.
  Int word = lane / kFragmentSize;
  Int row = strip + word % weightRows / 2 * kMmaWeightRows +
            lane % (2 * kFragmentSize);
  Value words = NVVM::LdMatrixOp::create(
      b,
      LLVM::LLVMStructType::getLiteral(
          b.getContext(), SmallVector<Type>(kCodesPerLoad, b.getI32Type())),
      b.offset(panel,
               findVector(pipeline, row, word / weightRows + k / kRunLength)),
      kCodesPerLoad, NVVM::MMALayout::row,
      b.getAttr<NVVM::LdStMatrixShapeAttr>(kFragmentSize, kFragmentSize),
      NVVM::LdStMatrixEltType::B16);
  for (int index = 0; index < kCodesPerLoad; ++index)
    codes.push_back({b(LLVM::ExtractValueOp::create(b, words, index))});
  return codes;
}

//===----------------------------------------------------------------------===//
// Decoding
//===----------------------------------------------------------------------===//

Value hopper::makeUpForDecoding(KernelBuilder &b, PipelineType pipeline,
                                Value scale) {
  if (!pipeline.decodes())
    return scale;
  return pipeline.isScaled() ? makeUpForIntegers(b, scale)
                             : makeUpForNvfp4(b, scale);
}
