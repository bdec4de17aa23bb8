//===- Formats.cpp - Quantised values in upstream ops ---------------------===//
//
// Few processors compute on 8-bit floats, so all of this is integer and f32
// arithmetic. A narrow float becomes an f16 by moving its fields, which keeps
// subnormals right, and its scale makes up for the different exponent bias.
//
//===----------------------------------------------------------------------===//

#include "Formats.h"

#include "Builders.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/ScalarMath.h"

using namespace mlir;
using namespace mlir::moe;

constexpr int64_t kF32MantissaBits = 23;
constexpr int64_t kF32Exponent = 0x7F800000;

static Value createF32(ImplicitLocOpBuilder &b, float value) {
  return arith::ConstantOp::create(b, b.getF32FloatAttr(value));
}

/// Returns `lhs op rhs` for an integer and a constant.
template <typename OpT>
static Value apply(ImplicitLocOpBuilder &b, Value lhs, int64_t rhs) {
  return OpT::create(b, lhs,
                     arith::ConstantIntOp::create(b, lhs.getType(), rhs));
}

static Value getBits(ImplicitLocOpBuilder &b, Value value) {
  Type type = b.getIntegerType(value.getType().getIntOrFloatBitWidth());
  return b.createOrFold<arith::BitcastOp>(type, value);
}

/// Returns the power of two that the bits of an f32 have as their exponent.
static Value keepExponent(ImplicitLocOpBuilder &b, Value bits) {
  return arith::BitcastOp::create(b, b.getF32Type(),
                                  apply<arith::AndIOp>(b, bits, kF32Exponent));
}

//===----------------------------------------------------------------------===//
// The input
//===----------------------------------------------------------------------===//

/// Returns the nearest e4m3, as f32.
static Value roundToE4M3(ImplicitLocOpBuilder &b, Value x) {
  x = arith::MinimumFOp::create(b, x, createF32(b, FormatAttr::kMaxE4M3));
  x = arith::MaximumFOp::create(b, x, createF32(b, -FormatAttr::kMaxE4M3));
  // Below 2^-6 the step stays the same. The last place of `shift` is one step,
  // so adding it does the rounding.
  Value binade = arith::MaximumFOp::create(b, keepExponent(b, getBits(b, x)),
                                           createF32(b, 0x1p-6F));
  Value shift = arith::MulFOp::create(b, binade, createF32(b, 0x1.8p20F));
  return arith::SubFOp::create(b, arith::AddFOp::create(b, x, shift), shift);
}

/// Returns the scale of each group of each row.
static Value createInputScales(ImplicitLocOpBuilder &b, Value input,
                               FormatAttr format, Value staticScale) {
  int64_t depth = getWidth(input), size = format.getGroupSize(depth);
  Value scales = createEmptyRows(b, input, llvm::divideCeilSigned(depth, size),
                                 b.getF32Type());
  return createMap(b, {}, scales, [&](ValueRange) {
    Value row = linalg::IndexOp::create(b, 0);
    Value group = linalg::IndexOp::create(b, 1);
    Value first = arith::MulIOp::create(b, group, createIndex(b, size));
    Value left = arith::SubIOp::create(b, createIndex(b, depth), first);
    Value count = arith::MinUIOp::create(b, left, createIndex(b, size));
    auto visit = [&](Value i, ValueRange largest) -> SmallVector<Value> {
      Value column = arith::AddIOp::create(b, first, i);
      Value x = tensor::ExtractOp::create(b, input, ValueRange{row, column});
      x = math::AbsFOp::create(b, convertFloat(b, x, b.getF32Type()));
      return {arith::MaximumFOp::create(b, largest[0], x)};
    };
    Value largest =
        createFor(b, count, createF32(b, FormatAttr::kMinMagnitude), visit)[0];
    Value scale =
        arith::DivFOp::create(b, largest, createF32(b, FormatAttr::kMaxE4M3));
    if (staticScale)
      return halveDownTo(
          b, tensor::ExtractOp::create(b, staticScale, createIndex(b, 0)),
          scale);
    if (!format.getPowerOfTwo())
      return scale;
    return keepExponent(b, apply<arith::AddIOp>(b, getBits(b, scale),
                                                (1 << kF32MantissaBits) - 1));
  });
}

static Value quantizeInput(ImplicitLocOpBuilder &b, MatmulOpInterface op) {
  Value input = op.getInput();
  int64_t depth = getWidth(input);
  Value scales =
      createInputScales(b, input, op.getFormatAttr(), op.getInputScale());
  auto loadScale = [&]() -> Value {
    Value row = linalg::IndexOp::create(b, 0);
    Value column = linalg::IndexOp::create(b, 1);
    Value group = arith::DivUIOp::create(
        b, column, createIndex(b, op.getFormatAttr().getGroupSize(depth)));
    return tensor::ExtractOp::create(b, scales, ValueRange{row, group});
  };
  Value empty = createEmptyRows(b, input, depth, b.getF32Type());
  return createMap(b, {input}, empty, [&](ValueRange in) {
    Value scale = loadScale();
    Value inverse = arith::DivFOp::create(b, createF32(b, 1), scale);
    Value x = convertFloat(b, in[0], b.getF32Type());
    x = roundToE4M3(b, arith::MulFOp::create(b, x, inverse));
    return arith::MulFOp::create(b, x, scale);
  });
}

SmallVector<Value> moe::prepareInput(ImplicitLocOpBuilder &b,
                                     MatmulOpInterface op) {
  Value input = op.getInput();
  switch (op.getFormatAttr().getTraits().input) {
  case InputQuantization::E4M3:
    input = quantizeInput(b, op);
    break;
  case InputQuantization::None:
    break;
  }
  int64_t packing = op.getFormatAttr().getPacking();
  if (op.getFormatAttr().getTraits().isNative())
    return {input};
  int64_t width = getWidth(input) / packing;
  SmallVector<Value> parts;
  for (int64_t first = 0; first < packing; ++first) {
    Value columns = Slice::columns(b, input, first, width, packing).extract(b);
    parts.push_back(createMap(
        b, {columns}, createEmptyRows(b, input, width, b.getF32Type()),
        [&](ValueRange in) { return convertFloat(b, in[0], b.getF32Type()); }));
  }
  return parts;
}

//===----------------------------------------------------------------------===//
// The weights
//===----------------------------------------------------------------------===//

/// Returns `scale` times the f16 with these bits, times `rebias`.
static Value scaleHalf(ImplicitLocOpBuilder &b, Value bits, float rebias,
                       Value scale) {
  Value half = arith::BitcastOp::create(b, b.getF16Type(), bits);
  Value factor = arith::MulFOp::create(b, scale, createF32(b, rebias));
  return arith::MulFOp::create(b, convertFloat(b, half, b.getF32Type()),
                               factor);
}

static Value decodeE4M3(ImplicitLocOpBuilder &b, Value byte, Value scale) {
  Value bits = arith::ExtSIOp::create(b, b.getI16Type(), byte);
  bits = apply<arith::ShLIOp>(b, bits, 7);
  // The exponent's top bit now repeats the sign, and must be set for NaN alone.
  // Only NaN, whose other bits are all set, carries into it.
  Value carried = apply<arith::AddIOp>(b, bits, 1 << 7);
  bits =
      arith::XOrIOp::create(b, bits, apply<arith::AndIOp>(b, carried, 1 << 14));
  return scaleHalf(b, bits, 0x1p8F, scale);
}

static Value decodeE8M0(ImplicitLocOpBuilder &b, Value scale) {
  Value exponent = arith::ExtUIOp::create(b, b.getI32Type(), getBits(b, scale));
  // The mantissa's top bit turns 0 into 2^-127, and 255 into NaN.
  Value next =
      apply<arith::AndIOp>(b, apply<arith::AddIOp>(b, exponent, 1), 0xFE);
  Value isEnd = apply<arith::AndIOp>(b, apply<arith::SubIOp>(b, next, 1),
                                     1 << (kF32MantissaBits - 1));
  Value bits = apply<arith::ShLIOp>(b, exponent, kF32MantissaBits);
  return arith::BitcastOp::create(b, b.getF32Type(),
                                  arith::OrIOp::create(b, bits, isEnd));
}

static Value decodeE2M1(ImplicitLocOpBuilder &b, Value code, Value scale) {
  constexpr auto kSignAndMagnitude = static_cast<int16_t>(0x8E00);
  Value bits = apply<arith::ShRSIOp>(b, apply<arith::ShLIOp>(b, code, 12), 3);
  return scaleHalf(b, apply<arith::AndIOp>(b, bits, kSignAndMagnitude), 0x1p14F,
                   scale);
}

/// Rounds a decoded weight, and keeps it as an f32. No NaN of those has low
/// bits set, so a bf16 needs no case for one.
static Value roundWeight(ImplicitLocOpBuilder &b, Value weight, Type type) {
  if (!type.isBF16())
    return convertFloat(b, convertFloat(b, weight, type), b.getF32Type());
  constexpr int64_t kLastPlace = 1 << 16;
  Value bits = getBits(b, weight);
  Value isOdd = apply<arith::AndIOp>(b, apply<arith::ShRUIOp>(b, bits, 16), 1);
  bits = arith::AddIOp::create(
      b, apply<arith::AddIOp>(b, bits, kLastPlace / 2 - 1), isOdd);
  return arith::BitcastOp::create(b, b.getF32Type(),
                                  apply<arith::AndIOp>(b, bits, -kLastPlace));
}

static Value decodeInteger(ImplicitLocOpBuilder &b, EncodingTraits traits,
                           Value bits, Value zeroPoint) {
  Value value = arith::SIToFPOp::create(
      b, b.getF32Type(), apply<arith::SubIOp>(b, bits, traits.getZeroPoint()));
  if (!zeroPoint)
    return value;
  return arith::SubFOp::create(b, value,
                               convertFloat(b, zeroPoint, b.getF32Type()));
}

static Value decodeScale(ImplicitLocOpBuilder &b, ScaleType type, Value scale) {
  switch (type) {
  case ScaleType::E8M0:
    return decodeE8M0(b, scale);
  case ScaleType::E4M3:
    return decodeE4M3(b, getBits(b, scale), createF32(b, 1));
  case ScaleType::F32:
  case ScaleType::OfInput:
    return convertFloat(b, scale, b.getF32Type());
  }
  llvm_unreachable("unknown type of scales");
}

SmallVector<Value> moe::decodeWeights(ImplicitLocOpBuilder &b,
                                      MatmulOpInterface op, Value element,
                                      BlockValues block) {
  EncodingTraits traits = op.getFormatAttr().getTraits();
  Type type = getElementTypeOrSelf(op.getInput());
  Value scale = decodeScale(b, traits.scaleType, block.scale);
  if (block.channelScale)
    scale = arith::MulFOp::create(b, scale, block.channelScale);
  auto getCode = [&](int64_t shift, Type wide) {
    Value bits = arith::ExtUIOp::create(b, wide, element);
    return apply<arith::AndIOp>(b, apply<arith::ShRUIOp>(b, bits, shift),
                                (1 << traits.bits) - 1);
  };
  auto decodeExactly = [&](int64_t shift) -> Value {
    switch (traits.code) {
    case Code::E4M3:
      return decodeE4M3(b, getBits(b, element), scale);
    case Code::E2M1:
      return decodeE2M1(b, getCode(shift, b.getI16Type()), scale);
    case Code::Integer:
      return arith::MulFOp::create(b,
                                   decodeInteger(b, traits,
                                                 getCode(shift, b.getI32Type()),
                                                 block.zeroPoint),
                                   scale);
    }
    llvm_unreachable("unknown code");
  };
  // 16 bits hold every e2m1 times an e4m3, and a bf16 one times a power of two.
  bool isExact = traits.scaleType == ScaleType::F32 ||
                 traits.scaleType == ScaleType::E4M3 ||
                 (traits.scaleType == ScaleType::E8M0 && type.isBF16());
  auto decode = [&](int64_t shift) {
    Value weight = decodeExactly(shift);
    return isExact ? weight : roundWeight(b, weight, type);
  };
  SmallVector<Value> weights;
  for (int64_t shift = 0; shift < 8; shift += traits.bits)
    weights.push_back(decode(shift));
  return weights;
}
