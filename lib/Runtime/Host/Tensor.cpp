//===- Tensor.cpp - Tensors in host memory --------------------------------===//

#include "moe/Runtime/Host/Tensor.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/APSInt.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/bit.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>
#include <mutex>
#include <utility>
#include <vector>

using namespace llvm;
using namespace mlir;
using namespace mlir::moe;

static_assert(endianness::native == endianness::little,
              "elements are read as safetensors stores them");

using Kind = DType::Kind;
static constexpr DType kDTypes[] = {
    {"bf16", Kind::BrainFloat, 2, "BF16"},
    {"f16", Kind::Float, 2, "F16"},
    {"f32", Kind::Float, 4, "F32"},
    {"f64", Kind::Float, 8, "F64"},
    {"i8", Kind::Signed, 1, "I8"},
    {"i16", Kind::Signed, 2, "I16"},
    {"i32", Kind::Signed, 4, "I32"},
    {"i64", Kind::Signed, 8, "I64"},
    {"u8", Kind::Unsigned, 1, "U8"},
    {"u16", Kind::Unsigned, 2, "U16"},
    {"u32", Kind::Unsigned, 4, "U32"},
    {"u64", Kind::Unsigned, 8, "U64"},
    {"f8e4m3", Kind::Quantized, 1, "F8_E4M3"},
    {"e8m0", Kind::Exponent, 1, "F8_E8M0"},
};

const DType *DType::lookup(StringRef name) {
  for (const DType &dtype : kDTypes)
    if (dtype.name.equals_insensitive(name) || dtype.fileName == name)
      return &dtype;
  return nullptr;
}

bool DType::convertsTo(const DType &other) const {
  if (this == &other)
    return true;
  // Files older than the type hold exponents as bytes.
  if (other.kind == Kind::Exponent)
    return isFloat() || name == "u8";
  if (other.isFloat())
    return isFloat() || kind == Kind::Exponent;
  return isInteger() && other.isInteger();
}

TensorView TensorView::own(const DType &dtype, ArrayRef<int64_t> shape,
                           std::string bytes) {
  auto storage = std::make_shared<const std::string>(std::move(bytes));
  return {&dtype, Shape(shape), *storage, storage};
}

std::string moe::formatShape(ArrayRef<int64_t> shape) {
  return formatv("[{0}]", make_range(shape.begin(), shape.end()));
}

std::optional<size_t> moe::countBytes(ArrayRef<int64_t> shape,
                                      const DType &dtype) {
  // Leaving the zeros out keeps every partial product in range too.
  auto bytes = static_cast<int64_t>(dtype.size);
  for (int64_t size : shape)
    if (size < 0 || MulOverflow(bytes, std::max<int64_t>(size, 1), bytes))
      return std::nullopt;
  return is_contained(shape, 0) ? 0 : bytes;
}

//===----------------------------------------------------------------------===//
// Conversion
//===----------------------------------------------------------------------===//

static const fltSemantics &getSemantics(const DType &dtype) {
  if (dtype.kind == Kind::BrainFloat)
    return APFloat::BFloat();
  if (dtype.size == 2)
    return APFloat::IEEEhalf();
  return dtype.size == 4 ? APFloat::IEEEsingle() : APFloat::IEEEdouble();
}

/// Converts the bits of one element, between any two types and slowly.
static uint64_t convertBits(uint64_t bits, const DType &from, const DType &to) {
  // An exponent is that of an f32.
  constexpr int kMantissaBits = 23;
  if (to.kind == Kind::Exponent)
    return from.isFloat() ? convertBits(bits, from, *DType::lookup("f32")) >>
                                    kMantissaBits &
                                0xFF
                          : bits;
  if (from.kind == Kind::Exponent) {
    // The ends of its range are 2^-127 and NaN, not 0 and infinity.
    uint64_t half = bits == 0 || bits == 0xFF ? 1 << (kMantissaBits - 1) : 0;
    return convertBits(bits << kMantissaBits | half, *DType::lookup("f32"), to);
  }
  APInt raw(8 * from.size, bits);
  if (from.isFloat()) {
    APFloat value(getSemantics(from), raw);
    bool losesInfo = false;
    value.convert(getSemantics(to), APFloat::rmNearestTiesToEven, &losesInfo);
    return value.bitcastToAPInt().getZExtValue();
  }
  APSInt value(raw, from.kind == Kind::Unsigned);
  APSInt min = APSInt::getMinValue(8 * to.size, to.kind == Kind::Unsigned);
  APSInt max = APSInt::getMaxValue(8 * to.size, to.kind == Kind::Unsigned);
  if (APSInt::compareValues(value, min) < 0)
    return min.getZExtValue();
  if (APSInt::compareValues(value, max) > 0)
    return max.getZExtValue();
  return value.extOrTrunc(8 * to.size).getZExtValue();
}

/// Returns `convertBits` of every value of a 16-bit type.
static ArrayRef<uint64_t> getTable(const DType &from, const DType &to) {
  static struct {
    std::once_flag filled;
    std::vector<uint64_t> values;
  } tables[std::size(kDTypes)][std::size(kDTypes)];
  auto &table = tables[&from - kDTypes][&to - kDTypes];
  std::call_once(table.filled, [&] {
    for (uint64_t bits : seq<uint64_t>(1 << 16))
      table.values.push_back(convertBits(bits, from, to));
  });
  return table.values;
}

static uint16_t roundToBf16(uint32_t bits) {
  if (std::isnan(bit_cast<float>(bits)))
    return (bits >> 16) | 0x40;
  return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

static uint16_t roundToF16(uint32_t bits) {
  return bit_cast<uint16_t>(static_cast<_Float16>(bit_cast<float>(bits)));
}

/// Maps each element's bits. It is inlined so that constant sizes fold.
template <typename Fn>
LLVM_ATTRIBUTE_ALWAYS_INLINE static void
mapBits(StringRef source, size_t fromSize, void *target, size_t toSize, Fn fn) {
  auto *next = static_cast<char *>(target);
  for (size_t at = 0; at < source.size(); at += fromSize, next += toSize) {
    uint64_t bits = 0;
    std::memcpy(&bits, source.data() + at, fromSize);
    bits = fn(bits);
    std::memcpy(next, &bits, toSize);
  }
}

void moe::convertElements(const TensorView &source, const DType &dtype,
                          void *target) {
  const DType &from = *source.dtype;
  StringRef bytes = source.bytes;
  // Weights run to billions of elements, so their types have fast paths.
  if (&from == &dtype) {
    llvm::copy(bytes, static_cast<char *>(target));
  } else if (from.size == 2 && (dtype.size == 2 || dtype.size == 4)) {
    auto lookUp = [table = getTable(from, dtype)](uint64_t bits) {
      return table[bits];
    };
    if (dtype.size == 2)
      mapBits(bytes, 2, target, 2, lookUp);
    else
      mapBits(bytes, 2, target, 4, lookUp);
  } else if (from.name == "f32" && dtype.name == "bf16") {
    mapBits(bytes, 4, target, 2, roundToBf16);
  } else if (from.name == "f32" && dtype.name == "f16") {
    mapBits(bytes, 4, target, 2, roundToF16);
  } else {
    mapBits(bytes, from.size, target, dtype.size,
            [&](uint64_t bits) { return convertBits(bits, from, dtype); });
  }
}

std::optional<double> moe::findOverflow(const TensorView &tensor,
                                        const DType &dtype) {
  const DType &from = *tensor.dtype;
  if (&from == &dtype || !dtype.isFloat())
    return std::nullopt;
  // Magnitudes are ordered as their bits are, so find the first that overflows.
  bool isExponent = from.kind == Kind::Exponent;
  uint64_t infinity =
      isExponent
          ? 0xFF
          : APFloat::getInf(getSemantics(from)).bitcastToAPInt().getZExtValue();
  uint64_t limit = *partition_point(seq(infinity + 1), [&](uint64_t bits) {
    APInt converted(8 * dtype.size, convertBits(bits, from, dtype));
    return APFloat(getSemantics(dtype), converted).isFinite();
  });
  if (limit == infinity)
    return std::nullopt;

  auto scan = [&](auto zero) -> std::optional<double> {
    uint64_t mask = maskTrailingOnes<uint64_t>(8 * sizeof(zero) - !isExponent);
    for (size_t at = 0; at < tensor.bytes.size(); at += sizeof(zero)) {
      auto bits = support::endian::read<decltype(zero), endianness::little>(
          tensor.bytes.data() + at);
      if ((bits & mask) - limit < infinity - limit)
        return bit_cast<double>(convertBits(bits, from, *DType::lookup("f64")));
    }
    return std::nullopt;
  };
  return from.size == 1   ? scan(uint8_t())
         : from.size == 2 ? scan(uint16_t())
         : from.size == 4 ? scan(uint32_t())
                          : scan(uint64_t());
}
