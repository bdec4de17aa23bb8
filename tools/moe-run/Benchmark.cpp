//===- Benchmark.cpp - Times work on a device -----------------------------===//

#include "Benchmark.h"

#include "llvm/ADT/STLExtras.h"

#include <vector>

using namespace llvm;
using namespace mlir::moe;

/// A sample repeats short work, so that the clock's own cost does not count.
static constexpr double kMinSampleSeconds = 1e-3;
static constexpr int kMaxRepeats = 128;
static constexpr double kBudgetSeconds = 0.5;
static constexpr size_t kMinSamples = 5;
static constexpr size_t kMaxSamples = 101;

/// All ranks get the same time, and so agree on how often to go on.
static Expected<double> replay(const Ranks &ranks, Device &device, int count) {
  Expected<double> seconds = device.replay(count);
  if (!seconds)
    return seconds.takeError();
  return *max_element(ranks.allGather(*seconds));
}

/// Warms up, and returns how many repeats make a sample.
static Expected<int> chooseRepeats(const Ranks &ranks, Device &device) {
  // The first replay also loads the work onto the device.
  if (Error error = device.replay(1).takeError())
    return error;
  for (int repeats = 1; repeats < kMaxRepeats; repeats *= 2) {
    Expected<double> seconds = replay(ranks, device, repeats);
    if (!seconds)
      return seconds.takeError();
    if (*seconds >= kMinSampleSeconds)
      return repeats;
  }
  return kMaxRepeats;
}

Expected<double> mlir::moe::measureMedian(const Ranks &ranks, Device &device,
                                          const Work &work) {
  if (Error error = device.record(work))
    return error;
  Expected<int> repeats = chooseRepeats(ranks, device);
  if (!repeats)
    return repeats.takeError();

  std::vector<double> samples;
  double spent = 0;
  while (samples.size() < kMinSamples ||
         (samples.size() < kMaxSamples && spent < kBudgetSeconds)) {
    Expected<double> seconds = replay(ranks, device, *repeats);
    if (!seconds)
      return seconds.takeError();
    spent += *seconds;
    samples.push_back(*seconds / *repeats);
  }
  llvm::sort(samples);
  return samples[samples.size() / 2];
}
