//===- PackedMma.cpp - Multiplying weights that become 16 bits ------------===//

#include "Decoding.h"
#include "Wgmma.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

namespace {
class PackedMmaLowering {
public:
  PackedMmaLowering(TileBuilder &b, PackedMmaOp op,
                    Operands<PackedMmaOp> operands);
  Replacement build();

private:
  Value loadOddScales(Int row, Int skew);

  TileBuilder &b;
  Pipeline pipeline;
  AccumulatorType type;
  Int position, subtile;
  int depth;
  Replacement blocks;
  /// This thread's first weight row, in the tile.
  Int firstRow;
  /// The stage's scales for each of this thread's weight rows.
  SmallVector<Value> scales;
};
} // namespace

PackedMmaLowering::PackedMmaLowering(TileBuilder &b, PackedMmaOp op,
                                     Operands<PackedMmaOp> operands)
    : b(b), pipeline(getPipeline(b, op, operands)), type(op.getType()),
      position(b(operands.getPosition().front())),
      subtile(b(operands.getSubtile().front())),
      depth(static_cast<int>(op.getDepth())), blocks(operands.getAcc()),
      firstRow(subtile * type.getSubtileN() +
               getStripColumn(b, 0, /*gated=*/false) + b.laneId() / 4) {
  auto scaleType = VectorType::get(
      pipeline.type.getGroupsPerStage(),
      b.getIntegerType(8 * pipeline.type.getWeightScaleBytes()));
  Int byte = pipeline.getWeightScaleByte(b(operands.getK().front()));
  for (int row = 0; row < type.getWeightRowsPerThread(); ++row) {
    Int inTile = firstRow + getRowOffset(row);
    // A thread's later pairs of rows lie whole words behind its first.
    scales.push_back(
        op.getScaleRows().empty()
            ? b.loadShared(scaleType, b.offset(pipeline.scales(position),
                                               inTile * kVectorBytes +
                                                   byte % kVectorBytes))
            : loadOddScales(
                  inTile,
                  pipeline.getScaleSkew(
                      b(operands.getScaleRows()[row % 2].front()), byte)));
  }
}

/// Returns a vector that begins with a row's scales, which begin `skew` bytes
/// into their words.
Value PackedMmaLowering::loadOddScales(Int row, Int skew) {
  int count = pipeline.type.getOddScaleWords(),
      pitch = pipeline.layout.scalePitch;
  Value loaded = LLVM::LoadOp::create(
      b, VectorType::get(pitch / kWordBytes, b.getI32Type()),
      b.offset(pipeline.scales(position), row * pitch), pitch & -pitch);
  auto getWord = [&](int index) -> Value {
    return vector::ExtractOp::create(b, loaded, std::min(index, count - 1));
  };
  SmallVector<Value> words;
  for (int index = 0; index < count; ++index)
    words.push_back(LLVM::FshrOp::create(b, b.getI32Type(), getWord(index + 1),
                                         getWord(index), skew * 8));
  int bytes = pipeline.type.getWeightScaleBytes();
  return vector::BitCastOp::create(
      b,
      VectorType::get(count * kWordBytes / bytes, b.getIntegerType(8 * bytes)),
      vector::FromElementsOp::create(b, VectorType::get(count, b.getI32Type()),
                                     words));
}

Replacement PackedMmaLowering::build() {
  Wgmma wgmma(b, pipeline, position, subtile, type.getRows());
  int weightRows = type.getWeightRowsPerThread();
  // A batch takes 16 registers, and is unpacked while the last is multiplied.
  int batchDepth = 2 * kRunLength / type.getBlocks();
  PairDecoder decoder(b, pipeline.type.getFormat(), pipeline.type.getElement());
  auto load = [&](int k) {
    return loadCodes(b, pipeline, position, subtile * type.getSubtileN(),
                     weightRows, k);
  };
  SmallVector<Codes> codes = load(0);
  for (int first = 0; first < depth; first += batchDepth) {
    SmallVector<Value> registers;
    for (int k = first; k < first + batchDepth; k += wgmma.getStep()) {
      int run = (k - first) / kRunLength;
      int pair = k % kRunLength * kPairsPerRun / kRunLength;
      for (int block = 0; block < type.getBlocks(); ++block)
        for (int half : {pair, pair + 1})
          for (int row : {2 * block, 2 * block + 1})
            registers.push_back(decoder.decode(
                codes[run * weightRows + row], half,
                decoder.getScale(scales[row], k - k % kRunLength)));
    }
    bool isLast = first + batchDepth == depth;
    if (!isLast)
      codes = load(first + batchDepth);

    ValueRange weights(registers);
    NVVM::WgmmaFenceAlignedOp::create(b);
    for (int k = first; k < first + batchDepth; k += wgmma.getStep()) {
      for (Value &sums : blocks) {
        sums = wgmma.multiply(sums, weights.take_front(4), k);
        weights = weights.drop_front(4);
      }
    }
    NVVM::WgmmaGroupSyncAlignedOp::create(b);
    if (first != 0 && !isLast)
      NVVM::WgmmaWaitGroupSyncOp::create(b, 1);
  }
  return awaitSums(b, blocks);
}

static Replacement lowerPackedMma(TileBuilder &b, PackedMmaOp op,
                                  Operands<PackedMmaOp> operands) {
  return PackedMmaLowering(b, op, operands).build();
}

void hopper::populatePackedMmaPatterns(RewritePatternSet &patterns,
                                       const TypeConverter &converter) {
  addLowering(patterns, converter, lowerPackedMma);
}
