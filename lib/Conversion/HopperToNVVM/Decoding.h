//===- Decoding.h - Weights that pass through registers ---------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_HOPPERTONVVM_DECODING_H
#define MOE_LIB_CONVERSION_HOPPERTONVVM_DECODING_H

#include "Lowering.h"
#include "moe/Codegen/Common/PairDecoder.h"

namespace mlir::moegpu::hopper {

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

} // namespace mlir::moegpu::hopper

#endif // MOE_LIB_CONVERSION_HOPPERTONVVM_DECODING_H
