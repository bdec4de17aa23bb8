//===- ScheduleFile.h - Schedules as users write them -----------*- C++ -*-===//
//
// docs/schedules.md gives the format.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_DIALECT_MOEGPU_TRANSFORMS_SCHEDULEFILE_H
#define MOE_DIALECT_MOEGPU_TRANSFORMS_SCHEDULEFILE_H

#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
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

/// Prints the members of a JSON object, but for those that have the default.
std::string printMembers(const Schedule &schedule);

struct ScheduleFile {
  struct Range {
    /// The range starts where the one before ends.
    int64_t maxTokens = kAllTokens;
    /// Without one, the compiler chooses.
    std::optional<Schedule> schedule;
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
