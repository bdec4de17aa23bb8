//===- MatmulProblem.h - What a matmul's time depends on --------*- C++ -*-===//

#ifndef MOE_DIALECT_MOEGPU_UTILS_MATMULPROBLEM_H
#define MOE_DIALECT_MOEGPU_UTILS_MATMULPROBLEM_H

#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moegpu {

/// What a plan is expected to hold, over all experts.
struct RowTiles {
  double experts = 0;
  double tiles = 0;
  double rows = 0;
  /// The rows that the tensor cores multiply, ragged ends rounded up.
  double paddedRows = 0;
};

/// All that a matmul's time depends on, but for its schedule, token count and
/// target. Routing is taken to be uniform. A dense matmul has one expert.
struct MatmulProblem {
  explicit MatmulProblem(MatmulOp op);

  /// The bytes of one expert's weights.
  double getExpertBytes() const { return weightRows * depth * weightBytes; }
  /// The bytes of the weights of the experts that any of `tokens` hit.
  double countWeightBytes(int64_t tokens) const;
  /// The time of the arithmetic alone.
  double getTensorSeconds(int64_t tokens, TargetAttr target) const;

  RowTiles cutRows(double tokens, const Schedule &schedule) const;

  int64_t depth;
  /// That of the extension, which starts a stage of its own, or 0.
  int64_t extensionDepth = 0;
  int64_t weightRows;
  int64_t experts = 1;
  /// The rows that the buffers have for each token, used or not.
  int64_t rowsPerToken = 1;
  /// The chance that a token has a row with a given expert.
  double chance = 1;
  bool grouped;
  bool gathers;
  /// Whether one more expert has a row of every token.
  bool hasShared;
  /// The matmul if it encodes its result, or else null.
  MatmulOp encodingOp;
  moe::FormatAttr format;
  /// Whether quantised weights become 16-bit ones as they are loaded.
  bool expands;
  /// The input's values that share a scale, or 0 if it is not quantised.
  int group;

  /// Bytes for each element, with its share of a scale.
  double weightBytes;
  double inputBytes;
  /// The bytes that the epilogues read and write for each row.
  double epilogueRowBytes = 0;
  /// The tensor cores' rate on these operands, over that on 16-bit ones.
  double tensorSpeedup;
};

} // namespace mlir::moegpu

#endif // MOE_DIALECT_MOEGPU_UTILS_MATMULPROBLEM_H
