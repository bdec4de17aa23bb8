//===- PairDecoder.cpp - Quantised weights as 16-bit floats ---------------===//

#include "moe/Codegen/Common/PairDecoder.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/ScalarMath.h"

using namespace mlir;
using namespace mlir::moegpu;

/// Multiplying by this repeats 16 bits in a word.
constexpr int64_t kBothHalves = 0x10001;

/// A narrow float's fields, moved to a bf16's, stand for its value divided by 2
/// to these powers. That holds for subnormals too.
constexpr int kE2M1Shortfall = 126;
constexpr int kE4M3Shortfall = 120;

/// An nvfp4 weight takes one multiplication, for which its scale makes up for
/// as much of `kE2M1Shortfall` as a bf16 can hold. This much is left.
constexpr int kNvfp4Shortfall = 8;

/// Multiplying by this repeats a byte throughout a word.
constexpr int64_t kAllBytes = 0x01010101;

/// An integer below 16, taken as an e4m3, is itself divided by 2 to this power.
constexpr int kIntegerShortfall = 9;

Codes moegpu::splitCodes(KernelBuilder &b, Value words) {
  return {b(vector::ExtractOp::create(b, words, 0)),
          b(vector::ExtractOp::create(b, words, 1))};
}

static Value makeUpFor(KernelBuilder &b, Value scale, int shortfall) {
  return arith::MulFOp::create(
      b, scale,
      arith::ConstantOp::create(b, b.getF32FloatAttr(1 << shortfall)));
}

Value moegpu::makeUpForNvfp4(KernelBuilder &b, Value scale) {
  return makeUpFor(b, scale, kNvfp4Shortfall);
}

Value moegpu::makeUpForIntegers(KernelBuilder &b, Value scale) {
  return makeUpFor(b, scale, kIntegerShortfall);
}

/// A code n from 8 up becomes n - 8, and any other a sign bit and 8 - n.
Int moegpu::decodeToE4M3(KernelBuilder &b, Int word, bool isOdd) {
  Int codes = word / (isOdd ? 16 : 1);
  Int isNegative = (codes / 8 & kAllBytes) ^ b.i32(kAllBytes);
  return ((codes ^ isNegative * 7) & 7 * kAllBytes) + isNegative * 0x81;
}

Value PairDecoder::asPair(Int bits, Type type) {
  return LLVM::BitcastOp::create(b, VectorType::get(2, type), bits);
}

Value PairDecoder::timesPowerOfTwo(Value pair, int exponent) {
  constexpr int kBias = 127, kFractionBits = 7;
  return arith::MulFOp::create(
      b, pair,
      asPair(b.i32(((kBias + exponent) << kFractionBits) * kBothHalves),
             b.getBF16Type()));
}

/// Each nibble of `selector` picks one of eight bytes, or with 8 added its
/// sign.
Int PairDecoder::permute(Int low, Int high, Int selector) {
  return b(NVVM::PermuteOp::create(b, b.getI32Type(), low, high, selector,
                                   NVVM::PermuteMode::DEFAULT));
}

/// Moves the fields of two bytes, `distance` apart, to those of two bf16s.
Value PairDecoder::widenE4M3(Int low, Int high, Int firstByte, int distance) {
  Int extended =
      permute(low, high, firstByte * 0x1111 + (0x8080 + distance * 0x1100));
  return asPair(extended * 16 & static_cast<int32_t>(0x87F0 * kBothHalves),
                b.getBF16Type());
}

/// Returns the bits of the float whose last place is 1: 128 or 1024.
int64_t PairDecoder::getBase() const {
  return element.isBF16() ? 0x4300 : 0x6400;
}

PairDecoder::Scale PairDecoder::getScale(Value scales, int k) {
  int64_t group = k / blockColumns;
  Int bits = b(vector::ExtractOp::create(b, scales, group)).toI32();
  auto repeatHalf = [&](int half) {
    return asPair(permute(bits, bits, b.i32(0x1010 + half * 0x2222)), element);
  };
  auto getOffset = [&] {
    return asPair(b.i32((getBase() + traits.getZeroPoint()) * kBothHalves),
                  element);
  };
  switch (traits.scaleType) {
  case moe::ScaleType::OfInput: {
    Value offset = getOffset();
    if (traits.extra == moe::Extra::ZeroPoints)
      offset = arith::AddFOp::create(b, offset, repeatHalf(1));
    return {repeatHalf(0), offset};
  }
  case moe::ScaleType::E8M0:
    // An e8m0 is the exponent of a bf16.
    return {asPair(bits * (kBothHalves << 7), b.getBF16Type()), nullptr};
  case moe::ScaleType::E4M3: {
    Int byte = b.i32(0);
    if (blockColumns < kRunLength) {
      // The lanes with a run's second half take the next scale.
      Value words = vector::BitCastOp::create(
          b,
          VectorType::get(cast<VectorType>(scales.getType()).getNumElements() /
                              kWordBytes,
                          b.getI32Type()),
          scales);
      bits = b(vector::ExtractOp::create(b, words, group / kWordBytes));
      byte = b.laneId() / 2 % 2 + group % kWordBytes;
    }
    Value scale =
        timesPowerOfTwo(widenE4M3(bits, bits, byte, 0), kE4M3Shortfall);
    return {timesPowerOfTwo(scale, kE2M1Shortfall - kNvfp4Shortfall), nullptr};
  }
  case moe::ScaleType::F32:
    return {vector::BroadcastOp::create(
                b, VectorType::get(2, b.getF32Type()),
                arith::BitcastOp::create(b, b.getF32Type(), bits)),
            getOffset()};
  }
  llvm_unreachable("unknown type of scales");
}

/// In the base's mantissa, a nibble n makes base + n. Subtracting the base and
/// the zero point leaves the weight.
Value PairDecoder::decodeInt4(Int word, int pair, Value offset) {
  Int nibbles = word / (1 << 4 * pair) & 0xF * kBothHalves;
  // Only if it is in a register does this share an instruction with the mask.
  if (!hiddenBase)
    hiddenBase = b.broadcast(b.i32(getBase() * kBothHalves));
  return arith::SubFOp::create(b, asPair(nibbles | b(hiddenBase), element),
                               offset);
}

/// Likewise, but a bf16's mantissa has only 7 bits. So the top bit, which adds
/// 128 or not, decides what is subtracted.
Value PairDecoder::decodeInt8(const Codes &codes, int pair) {
  Int bytes = permute(codes[0], codes[1], b.i32(0x4400 + pair * 0x1111));
  Int low = (bytes & 0x7F * kBothHalves) | getBase() * kBothHalves;
  Int top =
      (bytes & 0x80 * kBothHalves) ^ b.i32((getBase() + 0x80) * kBothHalves);
  return arith::SubFOp::create(b, asPair(low, element), asPair(top, element));
}

/// Moves the sign to a bf16's, and the rest to the end of its exponent and the
/// start of its fraction.
Value PairDecoder::decodeE2M1(Int word, int pair) {
  int shift = pair % 2 * 4;
  Int nibbles = word / (1 << pair / 2 * 8) & (0xF << shift) * kBothHalves;
  Value value = asPair(nibbles * ((1 << 12 | 1 << 6) >> shift) &
                           static_cast<int32_t>(0x81C0 * kBothHalves),
                       b.getBF16Type());
  return traits.scaleType == moe::ScaleType::E4M3
             ? value
             : timesPowerOfTwo(value, kE2M1Shortfall);
}

Value PairDecoder::decode(const Codes &codes, int pair, const Scale &scale) {
  Value value;
  switch (traits.code) {
  case moe::Code::Integer:
    value = traits.bits == 8 ? decodeInt8(codes, pair)
                             : decodeInt4(codes[0], pair, scale.offset);
    break;
  case moe::Code::E2M1:
    value = decodeE2M1(codes[0], pair);
    break;
  case moe::Code::E4M3:
    value = timesPowerOfTwo(
        widenE4M3(codes[0], codes[1], b.i32(pair), kWordBytes), kE4M3Shortfall);
    break;
  }
  value = moe::convertFloat(b, value, getElementTypeOrSelf(scale.factor));
  value = arith::MulFOp::create(b, value, scale.factor);
  return LLVM::BitcastOp::create(b, b.getI32Type(),
                                 moe::convertFloat(b, value, element));
}
