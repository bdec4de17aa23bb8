//===- Benchmark.h - Times work on a device ---------------------*- C++ -*-===//

#ifndef MOE_TOOLS_MOE_RUN_BENCHMARK_H
#define MOE_TOOLS_MOE_RUN_BENCHMARK_H

#include "Device.h"

namespace mlir::moe {

/// Records `work`, repeats it, and returns the median of its time in seconds.
llvm::Expected<double> measureMedian(Device &device, const Work &work);

} // namespace mlir::moe

#endif // MOE_TOOLS_MOE_RUN_BENCHMARK_H
