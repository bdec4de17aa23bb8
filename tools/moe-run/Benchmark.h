//===- Benchmark.h - Times work on a device ---------------------*- C++ -*-===//

#ifndef MOE_TOOLS_MOE_RUN_BENCHMARK_H
#define MOE_TOOLS_MOE_RUN_BENCHMARK_H

#include "Device.h"

namespace mlir::moe {

/// Records `work`, repeats it, and returns the median of its time in seconds.
/// Every rank calls this, and a sample lasts as long as it does on the slowest.
llvm::Expected<double> measureMedian(const Ranks &ranks, Device &device,
                                     const Work &work);

} // namespace mlir::moe

#endif // MOE_TOOLS_MOE_RUN_BENCHMARK_H
