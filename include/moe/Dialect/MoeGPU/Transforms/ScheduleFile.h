//===- ScheduleFile.h - Schedules as users write them -----------*- C++ -*-===//
//
// docs/schedules.md gives the format, which is kept when the attribute changes.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_DIALECT_MOEGPU_TRANSFORMS_SCHEDULEFILE_H
#define MOE_DIALECT_MOEGPU_TRANSFORMS_SCHEDULEFILE_H

#include "moe/Dialect/MoeGPU/Transforms/CostModel.h"
#include "llvm/Support/Error.h"

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace mlir::moegpu {

/// The attribute in which --moe-gpu-select-schedules=record leaves a file.
constexpr StringLiteral kRecordedSchedulesAttr = "moe_gpu.schedules";

/// The end of the last range.
constexpr int64_t kAllTokens = INT64_MAX;

/// A schedule that is yet to be fitted to a matmul, and may be invalid.
struct Draft {
  static Draft from(Choice choice);

  /// Returns the schedule for `op`. Without `stages`, it has as many as fit.
  llvm::Expected<Choice> fit(MatmulOp op, const Device &device) const;

  /// Prints the members of a JSON object, but for those that have the default.
  void print(raw_ostream &os) const;

  int rows = 0;
  int step = kMinTileRows;
  int slab = kMmaWeightRows;
  int depth = kLineElements;
  int stages = 0;
  int consumers = 1;
  int blocks = 1;
  int band = 16;
  bool alternate = false;
  bool paired = false;
  bool twin = false;
  bool streaming = false;
  bool upright = false;
  bool copiesRows = false;
};

struct ScheduleFile {
  struct Range {
    /// The range starts where the one before ends.
    int64_t maxTokens = kAllTokens;
    /// Without one, the compiler chooses.
    std::optional<Draft> draft;
  };

  static llvm::Expected<ScheduleFile> read(StringRef path);
  std::string print() const;

  std::string path;
  /// By `getMatmulName`.
  std::map<std::string, SmallVector<Range, 0>> matmuls;
};

/// Returns the name of the matmul's weights, or else one made of its sizes.
std::string getMatmulName(MatmulOp op);

} // namespace mlir::moegpu

#endif // MOE_DIALECT_MOEGPU_TRANSFORMS_SCHEDULEFILE_H
