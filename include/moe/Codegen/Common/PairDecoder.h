//===- PairDecoder.h - Quantised weights as 16-bit floats -------*- C++ -*-===//
//
// When an mma takes its weights from registers, lane l holds 8 weights of
// each *run* of 32, in its weight rows l / 4 and l / 4 + 8. It takes eight that
// lie together in the checkpoint, and puts them in the registers' places in the
// cheapest way. That permutes K, and the rows have been shuffled to match.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_CODEGEN_COMMON_PAIRDECODER_H
#define MOE_CODEGEN_COMMON_PAIRDECODER_H

#include "moe/Codegen/Common/KernelBuilder.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moegpu {

/// A lane's weights of one run and row: one word, or two if they have 8 bits.
using Codes = SmallVector<Int, 2>;

/// Takes a vector of two words.
Codes splitCodes(KernelBuilder &b, Value words);

constexpr int kPairsPerRun = 4;

/// Returns a channel's scale times the power of two by which decoded nvfp4
/// weights are too small.
Value makeUpForNvfp4(KernelBuilder &b, Value scale);

/// Returns, in `e4m3`, the even or the odd integers of a word of eight.
Int decodeToE4M3(KernelBuilder &b, Int word, bool isOdd);

/// Returns a scale times the power of two by which those are too small.
Value makeUpForIntegers(KernelBuilder &b, Value scale);

/// Turns codes into scaled pairs of 16-bit floats.
class PairDecoder {
public:
  /// Each holds its value twice.
  struct Scale {
    Value factor, offset;
  };

  PairDecoder(KernelBuilder &b, moe::FormatAttr format, Type element)
      : b(b), blockColumns(format.getBlockColumns()),
        traits(format.getTraits()), element(element) {}

  /// Returns this lane's scale in the run at `k`, from a vector of a stage's.
  Scale getScale(Value scales, int k);

  /// Returns a word that holds the weights `pair` and `pair + 4`.
  Value decode(const Codes &codes, int pair, const Scale &scale);

private:
  Value asPair(Int bits, Type type);
  Value timesPowerOfTwo(Value pair, int exponent);
  Int permute(Int low, Int high, Int selector);
  Value widenE4M3(Int low, Int high, Int firstByte, int distance);
  int64_t getBase() const;
  Value decodeInt4(Int word, int pair, Value offset);
  Value decodeInt8(const Codes &codes, int pair);
  Value decodeE2M1(Int word, int pair);

  KernelBuilder &b;
  int64_t blockColumns;
  moe::EncodingTraits traits;
  Type element;
  Value hiddenBase;
};

} // namespace mlir::moegpu

#endif // MOE_CODEGEN_COMMON_PAIRDECODER_H
