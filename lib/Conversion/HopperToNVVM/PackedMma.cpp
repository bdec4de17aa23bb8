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

constexpr int kBF16FractionBits = 7;

/// With more rows, the tensor cores take longer than unpacking does.
constexpr int kMaxRowsBoundByUnpacking = 64;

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
  Value findWhetherScalesAreSmall();
  Value unpackInt4(Int nibbles, Int scale);
  Value unpackE2M1(Int nibbles, Int scale, bool isScaleSmall);
  Value decode(Int nibbles, Int scale, bool isScaleSmall);
  Value unpackBatch(ArrayRef<Runs> batch, int first, bool areScalesSmall);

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

/// Returns whether all of the warp's e8m0 scales are at most 1, as a trained
/// model's are.
Value PackedMmaLowering::findWhetherScalesAreSmall() {
  Value all = scales.front();
  for (Value row : llvm::drop_begin(scales))
    all = arith::OrIOp::create(b, all, row);
  int bits = 8 * cast<VectorType>(all.getType()).getNumElements();
  Type integer = b.getIntegerType(bits);
  Int topBits = b(arith::ConstantIntOp::create(
      b, integer, APInt::getSplat(bits, APInt::getSignMask(8))));
  Int large = b(LLVM::BitcastOp::create(b, integer, all)) & topBits;
  return NVVM::VoteSyncOp::create(b, b.getI1Type(), b.i32(-1), large == 0,
                                  NVVM::VoteSyncKind::all);
}

/// In the mantissa of a float whose last place is 1, a nibble n makes base + n.
/// Subtracting the base and the zero point leaves the weight.
Value PackedMmaLowering::unpackInt4(Int nibbles, Int scale) {
  Type element = pipeline.type.getElement();
  int64_t base = element.isBF16() ? 0x4300 : 0x6400; // 128 or 1024.
  // Only if it is in a register does this share an instruction with the mask.
  if (!hiddenBase)
    hiddenBase = b.broadcast(b.i32(base * kBothHalves));
  int zeroPoint = pipeline.type.getFormat().getTraits().zeroPoint;
  Value value = arith::SubFOp::create(
      b, asPair(nibbles | b(hiddenBase), element),
      asPair(b.i32((base + zeroPoint) * kBothHalves), element));
  return arith::MulFOp::create(
      b, value,
      vector::BroadcastOp::create(b, value.getType(),
                                  arith::BitcastOp::create(b, element, scale)));
}

/// Moves the sign to a bf16's, and the rest to the end of its exponent and the
/// start of its fraction. That is the value, subnormal or not, times 2^-126.
Value PackedMmaLowering::unpackE2M1(Int nibbles, Int scale, bool isScaleSmall) {
  Type bf16 = b.getBF16Type();
  Value value = asPair(nibbles * (1 << 12 | 1 << 6) &
                           static_cast<int32_t>(0x81C0 * kBothHalves),
                       bf16);
  // An e8m0 is the exponent of a bf16. A small one has room for the 2^126.
  constexpr int64_t kDouble = kBothHalves << kBF16FractionBits;
  Int bits = scale.toI32() * kDouble;
  Value factor;
  if (isScaleSmall) {
    factor = asPair(bits + 126 * kDouble, bf16);
  } else {
    value = arith::MulFOp::create(b, value,
                                  asPair(b.i32((127 + 126) * kDouble), bf16));
    // The scale 0 is the subnormal 2^-127, and 255 is NaN and not infinity.
    factor = asPair(bits.max(kDouble / 2), bf16);
    factor = LLVM::FMAOp::create(b, factor, asPair(b.i32(0), bf16), factor);
  }
  return moe::convertFloat(b, arith::MulFOp::create(b, value, factor),
                           pipeline.type.getElement());
}

/// `nibbles` has a weight in the low bits of each half.
Value PackedMmaLowering::decode(Int nibbles, Int scale, bool isScaleSmall) {
  switch (pipeline.type.getFormat().getEncoding()) {
  case moe::Encoding::Int4:
    return unpackInt4(nibbles, scale);
  case moe::Encoding::E2M1:
    return unpackE2M1(nibbles, scale, isScaleSmall);
  case moe::Encoding::E4M3:
    break;
  }
  llvm_unreachable("not a packed encoding");
}

/// Returns a vector of registers, four for each step of K and block of rows.
Value PackedMmaLowering::unpackBatch(ArrayRef<Runs> batch, int first,
                                     bool areScalesSmall) {
  SmallVector<Value> registers;
  auto unpack = [&](int row, int k) {
    Value word = vector::ExtractOp::create(b, batch[k / kRunLength][row],
                                           k % kRunLength / kFragmentSize);
    // The upper three bytes come from the zero.
    Int byte = b(NVVM::PermuteOp::create(b, b.getI32Type(), word, b.i32(0),
                                         b.laneId() % 4 + 0x4440,
                                         NVVM::PermuteMode::DEFAULT));
    Int scale = b(vector::ExtractOp::create(
        b, scales[row], (first + k) / pipeline.type.getGroup()));
    Value pair =
        decode(byte * (1 << 12 | 1) & 0xF * kBothHalves, scale, areScalesSmall);
    registers.push_back(LLVM::BitcastOp::create(b, b.getI32Type(), pair));
  };
  int depth = static_cast<int>(batch.size()) * kRunLength;
  for (int k = 0; k < depth; k += 2 * kFragmentSize)
    for (int block = 0; block < type.getBlocks(); ++block)
      for (int half : {k, k + kFragmentSize})
        for (int row : {2 * block, 2 * block + 1})
          unpack(row, half);
  return vector::FromElementsOp::create(
      b, VectorType::get(llvm::size(registers), b.getI32Type()), registers);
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
  Value areScalesSmall;
  if (pipeline.type.getFormat().getTraits().scaleType == moe::ScaleType::E8M0 &&
      pipeline.schedule.rows <= kMaxRowsBoundByUnpacking)
    areScalesSmall = findWhetherScalesAreSmall();
  for (int first = 0; first < depth; first += batchDepth) {
    auto unpackAny = [&] { return unpackBatch(batch, first, false); };
    auto unpackSmall = [&] { return unpackBatch(batch, first, true); };
    Value registers = areScalesSmall
                          ? b.whenOr(areScalesSmall, unpackSmall, unpackAny)
                          : unpackAny();
    batch = loadBatch(first + batchDepth);

    ValueRange weights =
        vector::ToElementsOp::create(b, registers).getResults();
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
