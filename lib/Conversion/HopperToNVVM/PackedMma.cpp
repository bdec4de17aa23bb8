//===- PackedMma.cpp - Multiplying 4-bit weights --------------------------===//
//
// wgmma can take its 64 rows from registers. Of a step of K, lane l then holds
// the pairs l % 4 and l % 4 + 4, in its weight rows l / 4 and l / 4 + 8. A pair
// is one byte, so the weights are unpacked just as checkpoints hold them: a
// lane reads a *run* of 32 and picks one byte of each word.
//
//===----------------------------------------------------------------------===//

#include "Wgmma.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "moe/Codegen/Common/ScalarMath.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

constexpr int kRunLength = 2 * kVectorBytes;

/// Multiplying 16 bits by this puts them in both halves of a word.
constexpr int64_t kBothHalves = 0x10001;

namespace {
class PackedMmaLowering {
public:
  PackedMmaLowering(TileBuilder &b, PackedMmaOp op,
                    Operands<PackedMmaOp> operands);
  Replacement build();

private:
  /// A run of each of this thread's weight rows.
  using Runs = SmallVector<Value>;

  Value loadOddScales(Int row, Int skew);
  Runs loadRuns(int k);
  Value asPair(Int bits, Type element);
  Value getScale(int weightRow, int k);
  Value decode(Int nibbles, Value scale);
  Value unpackInt4(Int nibbles, Value scale);
  Value unpackE2M1(Int nibbles, Value scale);
  Value unpack(Value run, int word, Value scale);

  TileBuilder &b;
  Pipeline pipeline;
  AccumulatorType type;
  Int position, subtile;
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
      subtile(b(operands.getSubtile().front())), blocks(operands.getAcc()),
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

PackedMmaLowering::Runs PackedMmaLowering::loadRuns(int k) {
  // TMA's swizzle XORs the index of a 16-byte vector with the bits of its
  // address from 7 up. A thread's rows are multiples of 8 apart, so share those
  // bits.
  int lineBytes = pipeline.layout.weightLineBytes;
  Int line = firstRow * lineBytes;
  Int vector =
      (line / kLineBytes % (lineBytes / kVectorBytes)) ^ (k / kRunLength);
  Value first =
      b.offset(pipeline.weightPanel(position, 0), line + vector * kVectorBytes);
  Runs runs;
  for (int row = 0; row < type.getWeightRowsPerThread(); ++row)
    runs.push_back(
        b.loadShared(VectorType::get(4, b.getI32Type()),
                     b.offset(first, getRowOffset(row) * lineBytes)));
  return runs;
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
Value PackedMmaLowering::unpackInt4(Int nibbles, Value scale) {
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
Value PackedMmaLowering::unpackE2M1(Int nibbles, Value scale) {
  Type bf16 = b.getBF16Type();
  Int bits =
      nibbles * (1 << 12 | 1 << 6) & static_cast<int32_t>(0x81C0 * kBothHalves);
  Value value = arith::MulFOp::create(
      b, asPair(bits, bf16),
      asPair(b.i32(((127 + 126) << 7) * kBothHalves), bf16));
  return moe::convertFloat(b, arith::MulFOp::create(b, value, scale),
                           pipeline.type.getElement());
}

/// `nibbles` has a weight in the low bits of each half.
Value PackedMmaLowering::decode(Int nibbles, Value scale) {
  switch (pipeline.type.getFormat().getEncoding()) {
  case moe::Encoding::Int4:
    return unpackInt4(nibbles, scale);
  case moe::Encoding::E2M1:
    return unpackE2M1(nibbles, scale);
  case moe::Encoding::E4M3:
    break;
  }
  llvm_unreachable("not a packed encoding");
}

/// Returns the register that holds this lane's pair of one word of `run`.
Value PackedMmaLowering::unpack(Value run, int word, Value scale) {
  // The upper three bytes come from the zero.
  Int byte = b(NVVM::PermuteOp::create(
      b, b.getI32Type(), vector::ExtractOp::create(b, run, word), b.i32(0),
      b.laneId() % 4 + 0x4440, NVVM::PermuteMode::DEFAULT));
  Int nibbles = byte * (1 << 12 | 1) & 0xF * kBothHalves;
  return LLVM::BitcastOp::create(b, b.getI32Type(), decode(nibbles, scale));
}

Replacement PackedMmaLowering::build() {
  Wgmma wgmma(b, pipeline, position, subtile, type.getRows());
  int depth = pipeline.schedule.depth;
  // A batch takes 16 registers, and is unpacked while the last is multiplied.
  int batchDepth = 2 * kRunLength / type.getBlocks();
  auto loadBatch = [&](int first) {
    SmallVector<Runs> batch;
    for (int k = first; k < std::min(first + batchDepth, depth);
         k += kRunLength)
      batch.push_back(loadRuns(k));
    return batch;
  };

  SmallVector<Runs> batch = loadBatch(0);
  for (int first = 0; first < depth; first += batchDepth) {
    SmallVector<Value> registers;
    for (int k = first; k < first + batchDepth; k += wgmma.getStep()) {
      const Runs &runs = batch[(k - first) / kRunLength];
      int word = k % kRunLength / kFragmentSize;
      for (int block = 0; block < type.getBlocks(); ++block)
        for (int half : {word, word + 1})
          for (int row : {2 * block, 2 * block + 1})
            registers.push_back(unpack(runs[row], half, getScale(row, k)));
    }
    batch = loadBatch(first + batchDepth);

    ValueRange weights(registers);
    NVVM::WgmmaFenceAlignedOp::create(b);
    for (int k = first; k < first + batchDepth; k += wgmma.getStep()) {
      for (Value &sums : blocks) {
        sums = wgmma.multiply(sums, weights.take_front(4), k);
        weights = weights.drop_front(4);
      }
    }
    NVVM::WgmmaGroupSyncAlignedOp::create(b);
    if (first != 0 && !batch.empty())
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
