//===- CostModel.h - How long a matmul takes --------------------*- C++ -*-===//

#ifndef MOE_DIALECT_MOEGPU_TRANSFORMS_COSTMODEL_H
#define MOE_DIALECT_MOEGPU_TRANSFORMS_COSTMODEL_H

#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moegpu {

/// The GPU that schedules are chosen for; by default an H100 SXM. The rates are
/// those that it sustains.
struct Device {
  /// Reads changes to the default, such as
  /// "multiprocessors=114,bandwidth=1900".
  static FailureOr<Device> parse(StringRef text, Location loc);

  double multiprocessors = 132;
  /// Bytes a second from memory, and from L2 into all shared memories.
  double bandwidth = 3.2e12;
  double l2Bandwidth = 10e12;
  /// FLOP a second, on 16-bit operands.
  double tensorRate = 700e12;
  /// The most that one block can have.
  double sharedBytes = kMaxSharedBytes;
};

/// How one matmul runs.
struct Choice {
  bool operator==(const Choice &other) const {
    return schedule == other.schedule && copiesRows == other.copiesRows;
  }

  ScheduleAttr schedule;
  /// Whether a kernel of its own gathers the rows first.
  bool copiesRows = false;
};

/// All that a matmul's time depends on, but for its schedule and token count.
/// Routing is taken to be uniform. A dense matmul has one expert.
struct MatmulProblem {
  explicit MatmulProblem(MatmulOp op);

  /// The bytes of one expert's weights.
  double getExpertBytes() const { return weightRows * depth * weightBytes; }
  /// The bytes of the weights of the experts that any of `tokens` hit.
  double countWeightBytes(int64_t tokens) const;
  /// The time of the arithmetic alone.
  double getTensorSeconds(int64_t tokens, const Device &device) const;

  double estimateSeconds(int64_t tokens, Choice choice,
                         const Device &device) const;

  bool isScaled() const { return format && format.quantizesInput(); }
  bool isPacked() const { return format && !isScaled(); }

  int64_t depth;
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
  /// The matmul if it quantises its result, or else null.
  MatmulOp quantizing;
  moe::FormatAttr format;

  /// Bytes for each element, with its share of a scale.
  double weightBytes;
  double inputBytes;
  /// Bytes for each row.
  double outputRowBytes;
  /// The tensor cores' rate on these operands, over that on 16-bit ones.
  double tensorSpeedup;
};

} // namespace mlir::moegpu

#endif // MOE_DIALECT_MOEGPU_TRANSFORMS_COSTMODEL_H
