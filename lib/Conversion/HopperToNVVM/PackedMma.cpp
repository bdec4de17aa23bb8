//===- PackedMma.cpp - Multiplying 4-bit weights --------------------------===//
//
// wgmma can take its 64 rows from registers. Lane l then holds 8 weights of
// each *run* of 32, in its weight rows l / 4 and l / 4 + 8. It takes one word
// of the run as checkpoints hold it, and pairs each nibble with the one 16 bits
// above. That permutes K, and the rows have been shuffled to match.
//
//===----------------------------------------------------------------------===//

#include "Wgmma.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "moe/Codegen/Common/ScalarMath.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

constexpr int kPairsPerWord = 4;

/// Multiplying 16 bits by this puts them in both halves of a word.
constexpr int64_t kBothHalves = 0x10001;

namespace {
class PackedMmaLowering {
public:
  PackedMmaLowering(TileBuilder &b, PackedMmaOp op,
                    Operands<PackedMmaOp> operands);
  Replacement build();

private:
  Value loadOddScales(Int row, Int skew);
  SmallVector<Int> loadWords(int k);
  Value asPair(Int bits, Type element);
  Value getScale(int weightRow, int k);
  Value unpackInt4(Int word, int pair, Value scale);
  Value unpackE2M1(Int word, int pair, Value scale);
  Value unpack(Int word, int pair, Value scale);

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
  Value hiddenBase;
};
} // namespace

/// Returns how far a thread's n-th weight row lies behind its first.
static int64_t getRowOffset(int weightRow) {
  return weightRow / 2 * kMmaWeightRows + weightRow % 2 * kFragmentSize;
}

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

/// Returns a word for each of this thread's weight rows, and then the next
/// run's if it has only two.
SmallVector<Int> PackedMmaLowering::loadWords(int k) {
  // Each 8 lanes give the addresses for one word.
  Int word = b.laneId() / kFragmentSize;
  int weightRows = type.getWeightRowsPerThread();
  Int row =
      subtile * type.getSubtileN() + getStripColumn(b, 0, /*gated=*/false) +
      word % weightRows / 2 * kMmaWeightRows + b.laneId() % (2 * kFragmentSize);
  // TMA's swizzle XORs the index of a 16-byte vector with the bits of its
  // address from 7 up.
  int lineBytes = pipeline.layout.weightLineBytes;
  Int line = row * lineBytes;
  Int vector = (line / kLineBytes % (lineBytes / kVectorBytes)) ^
               (word / weightRows + k / kRunLength);
  constexpr int kWords = kWarpSize / kFragmentSize;
  Value words = NVVM::LdMatrixOp::create(
      b,
      LLVM::LLVMStructType::getLiteral(
          b.getContext(), SmallVector<Type>(kWords, b.getI32Type())),
      b.offset(pipeline.weightPanel(position, 0), line + vector * kVectorBytes),
      kWords, NVVM::MMALayout::row,
      b.getAttr<NVVM::LdStMatrixShapeAttr>(kFragmentSize, kFragmentSize),
      NVVM::LdStMatrixEltType::B16);
  return llvm::map_to_vector(llvm::seq(kWords), [&](int index) {
    return b(LLVM::ExtractValueOp::create(b, words, index));
  });
}

Value PackedMmaLowering::asPair(Int bits, Type element) {
  return LLVM::BitcastOp::create(b, VectorType::get(2, element), bits);
}

/// Returns the scale at `k`, twice.
Value PackedMmaLowering::getScale(int weightRow, int k) {
  Int bits = b(vector::ExtractOp::create(b, scales[weightRow],
                                         k / pipeline.type.getGroup()));
  Type element = pipeline.type.getElement();
  switch (pipeline.type.getFormat().getTraits().scaleType) {
  case moe::ScaleType::OfInput:
    return vector::BroadcastOp::create(
        b, VectorType::get(2, element),
        arith::BitcastOp::create(b, element, bits));
  case moe::ScaleType::E8M0:
    // An e8m0 is the exponent of a bf16.
    return asPair(bits.toI32() * (kBothHalves << 7), b.getBF16Type());
  case moe::ScaleType::F32:
    break;
  }
  llvm_unreachable("no packed encoding has these scales");
}

/// In the mantissa of a float whose last place is 1, a nibble n makes base + n.
/// Subtracting the base and the zero point leaves the weight.
Value PackedMmaLowering::unpackInt4(Int word, int pair, Value scale) {
  Int nibbles = word / (1 << 4 * pair) & 0xF * kBothHalves;
  Type element = pipeline.type.getElement();
  int64_t base = element.isBF16() ? 0x4300 : 0x6400; // 128 or 1024.
  // Only if it is in a register does this share an instruction with the mask.
  if (!hiddenBase)
    hiddenBase = b.broadcast(b.i32(base * kBothHalves));
  int zeroPoint = pipeline.type.getFormat().getTraits().zeroPoint;
  Value value = arith::SubFOp::create(
      b, asPair(nibbles | b(hiddenBase), element),
      asPair(b.i32((base + zeroPoint) * kBothHalves), element));
  return arith::MulFOp::create(b, value, scale);
}

/// Moves the sign to a bf16's, and the rest to the end of its exponent and the
/// start of its fraction. That is the value, subnormal or not, times 2^-126.
Value PackedMmaLowering::unpackE2M1(Int word, int pair, Value scale) {
  Type bf16 = b.getBF16Type();
  int shift = pair % 2 * 4;
  Int nibbles = word / (1 << pair / 2 * 8) & (0xF << shift) * kBothHalves;
  Int bits = nibbles * ((1 << 12 | 1 << 6) >> shift) &
             static_cast<int32_t>(0x81C0 * kBothHalves);
  Value value = arith::MulFOp::create(
      b, asPair(bits, bf16),
      asPair(b.i32(((127 + 126) << 7) * kBothHalves), bf16));
  return moe::convertFloat(b, arith::MulFOp::create(b, value, scale),
                           pipeline.type.getElement());
}

/// Returns the weights of the nibbles `pair` and `pair + 4` of `word`.
Value PackedMmaLowering::unpack(Int word, int pair, Value scale) {
  switch (pipeline.type.getFormat().getEncoding()) {
  case moe::Encoding::Int4:
    return unpackInt4(word, pair, scale);
  case moe::Encoding::E2M1:
    return unpackE2M1(word, pair, scale);
  case moe::Encoding::E4M3:
    break;
  }
  llvm_unreachable("not a packed encoding");
}

Replacement PackedMmaLowering::build() {
  Wgmma wgmma(b, pipeline, position, subtile, type.getRows());
  int weightRows = type.getWeightRowsPerThread();
  // A batch takes 16 registers, and is unpacked while the last is multiplied.
  int batchDepth = 2 * kRunLength / type.getBlocks();
  SmallVector<Int> words = loadWords(0);
  for (int first = 0; first < depth; first += batchDepth) {
    SmallVector<Value> registers;
    for (int k = first; k < first + batchDepth; k += wgmma.getStep()) {
      int run = (k - first) / kRunLength;
      int pair = k % kRunLength * kPairsPerWord / kRunLength;
      for (int block = 0; block < type.getBlocks(); ++block)
        for (int half : {pair, pair + 1})
          for (int row : {2 * block, 2 * block + 1})
            registers.push_back(LLVM::BitcastOp::create(
                b, b.getI32Type(),
                unpack(words[run * weightRows + row], half, getScale(row, k))));
    }
    bool isLast = first + batchDepth == depth;
    if (!isLast)
      words = loadWords(first + batchDepth);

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
