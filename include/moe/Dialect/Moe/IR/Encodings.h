//===- Encodings.h - What each encoding of weights consists of --*- C++ -*-===//

#ifndef MOE_DIALECT_MOE_IR_ENCODINGS_H
#define MOE_DIALECT_MOE_IR_ENCODINGS_H

#include "moe/Dialect/Moe/IR/Enums.h"

namespace mlir::moe {

enum class ScaleType : uint8_t { F32, E8M0, OfInput };

/// What a product makes of its input before it multiplies.
enum class InputQuantization : uint8_t { None, E4M3 };

/// The properties of an encoding, which do not follow from each other. Code
/// asks for the one that it depends on. Only decoders switch on the encoding
/// itself, and they leave out `default`, so a new one fails to compile there.
struct EncodingTraits {
  /// Of one weight. Narrow ones share a byte, the first in its low bits.
  int bits;
  /// The code that stands for zero.
  int zeroPoint;
  ScaleType scaleType;
  /// Whether several rows may share a scale.
  bool hasBlocksOfRows;
  InputQuantization input;
};

inline EncodingTraits describe(Encoding encoding) {
  switch (encoding) {
  case Encoding::E4M3:
    return {/*bits=*/8, /*zeroPoint=*/0, ScaleType::F32,
            /*hasBlocksOfRows=*/true, InputQuantization::E4M3};
  case Encoding::E2M1:
    return {/*bits=*/4, /*zeroPoint=*/0, ScaleType::E8M0,
            /*hasBlocksOfRows=*/false, InputQuantization::None};
  case Encoding::Int4:
    return {/*bits=*/4, /*zeroPoint=*/8, ScaleType::OfInput,
            /*hasBlocksOfRows=*/false, InputQuantization::None};
  }
  llvm_unreachable("unknown encoding");
}

} // namespace mlir::moe

#endif // MOE_DIALECT_MOE_IR_ENCODINGS_H
