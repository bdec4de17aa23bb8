//===- Encodings.h - What each encoding of weights consists of --*- C++ -*-===//

#ifndef MOE_DIALECT_MOE_IR_ENCODINGS_H
#define MOE_DIALECT_MOE_IR_ENCODINGS_H

#include "moe/Dialect/Moe/IR/Enums.h"
#include "moe/Support/Limits.h"

namespace mlir::moe {

/// What the bits of a weight stand for. Only decoders switch on this, and they
/// leave out `default`, so a new code fails to compile there.
enum class Code : uint8_t { E4M3, E2M1, Integer };

enum class ScaleType : uint8_t { F32, E8M0, E4M3, OfInput };

/// What a weight has beside the scale of its block.
enum class Extra : uint8_t {
  None,
  /// Each block's zero point, which follows its scale.
  ZeroPoints,
  /// A second level of scales: an `f32` for each row.
  ChannelScales
};

/// What a product makes of its input before it multiplies.
enum class InputQuantization : uint8_t { None, E4M3 };

/// The properties of an encoding. Code asks for the one that it depends on.
struct EncodingTraits {
  Code code;
  /// Of one weight. Narrow ones share a byte, the first in its low bits.
  int bits;
  ScaleType scaleType;
  Extra extra = Extra::None;
  InputQuantization input = InputQuantization::None;

  /// Whether tensor cores take the weights as they lie, with no decoding.
  bool isNative() const {
    return code == Code::E4M3 && input == InputQuantization::E4M3;
  }
  /// The code that stands for zero in every block.
  int getZeroPoint() const {
    return code == Code::Integer && extra != Extra::ZeroPoints ? 1 << (bits - 1)
                                                               : 0;
  }
  int64_t getMinBlockColumns() const {
    return scaleType == ScaleType::E4M3 ? kMinBlockColumns / 2
                                        : kMinBlockColumns;
  }
};

inline EncodingTraits describe(Encoding encoding) {
  switch (encoding) {
  case Encoding::E4M3:
    return {Code::E4M3, 8, ScaleType::F32, Extra::None,
            InputQuantization::E4M3};
  case Encoding::E4M3A16:
    return {Code::E4M3, 8, ScaleType::OfInput};
  case Encoding::E2M1:
    return {Code::E2M1, 4, ScaleType::E8M0};
  case Encoding::NVFP4:
    return {Code::E2M1, 4, ScaleType::E4M3, Extra::ChannelScales};
  case Encoding::Int4:
    return {Code::Integer, 4, ScaleType::OfInput};
  case Encoding::Int4A8:
    return {Code::Integer, 4, ScaleType::F32, Extra::None,
            InputQuantization::E4M3};
  case Encoding::UInt4:
    return {Code::Integer, 4, ScaleType::OfInput, Extra::ZeroPoints};
  case Encoding::Int8:
    return {Code::Integer, 8, ScaleType::OfInput};
  }
  llvm_unreachable("unknown encoding");
}

} // namespace mlir::moe

#endif // MOE_DIALECT_MOE_IR_ENCODINGS_H
