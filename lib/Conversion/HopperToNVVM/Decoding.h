//===- Decoding.h - Weights that pass through registers ---------*- C++ -*-===//
//
// wgmma can take its 64 rows from registers. Lane l then holds 8 weights of
// each *run* of 32, in its weight rows l / 4 and l / 4 + 8. It takes eight that
// lie together in the checkpoint, and puts them in the registers' places in the
// cheapest way. That permutes K, and the rows have been shuffled to match.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_LIB_CONVERSION_HOPPERTONVVM_DECODING_H
#define MOE_LIB_CONVERSION_HOPPERTONVVM_DECODING_H

#include "Lowering.h"

namespace mlir::moegpu::hopper {

/// A lane's weights of one run and row: one word, or two if they have 8 bits.
using Codes = SmallVector<Int, 2>;

/// A lane loads this many `Codes` at once.
constexpr int kCodesPerLoad = 4;

/// Returns how far a lane's n-th weight row lies behind its first.
inline int64_t getRowOffset(int weightRow) {
  return weightRow / 2 * kMmaWeightRows + weightRow % 2 * kFragmentSize;
}

/// Returns the codes at `k` for each of a lane's `weightRows` rows, and then
/// the next run's if those are only two. The first block begins at row `top`.
SmallVector<Codes> loadCodes(TileBuilder &b, Pipeline &pipeline, Int position,
                             Int top, int weightRows, int k);

/// Returns `scale` times the power of two by which decoded weights are too
/// small.
Value makeUpForDecoding(KernelBuilder &b, PipelineType pipeline, Value scale);

/// Returns, in `e4m3`, the even or the odd integers of a word of eight.
Int decodeToE4M3(KernelBuilder &b, Int word, bool isOdd);

/// Turns codes into scaled pairs of 16-bit floats.
class PairDecoder {
public:
  /// Each holds its value twice.
  struct Scale {
    Value factor, offset;
  };

  PairDecoder(KernelBuilder &b, PipelineType pipeline)
      : b(b), pipeline(pipeline), traits(pipeline.getFormat().getTraits()),
        element(pipeline.getElement()) {}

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
  PipelineType pipeline;
  moe::EncodingTraits traits;
  Type element;
  Value hiddenBase;
};

} // namespace mlir::moegpu::hopper

#endif // MOE_LIB_CONVERSION_HOPPERTONVVM_DECODING_H
