//===- Generator.cpp - The schedules that suit mma.sync -------------------===//

#include "Generator.h"

#include "TileLayout.h"
#include "moe/Dialect/MoeGPU/Utils/MatmulProblem.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::ampere;

/// A row's scales lie in the padding of its line.
constexpr int kMaxScales = kVectorBytes / kScaleBytes;

AmpereDialect::AmpereDialect(MLIRContext *context)
    : Dialect(getDialectNamespace(), context, TypeID::get<AmpereDialect>()) {
  context->loadDialect<NVVM::NVVMDialect>();
  addInterfaces<SM80Generator>();
}

SmallVector<Schedule> SM80Generator::getCandidates(const MatmulProblem &problem,
                                                   TargetAttr) const {
  SmallVector<Schedule> candidates;
  auto add = [&](Schedule schedule, int consumers, int blocks) {
    std::tie(schedule.consumers, schedule.blocks) = {consumers, blocks};
    schedule.rasterGroup = 8;
    schedule.streaming = problem.grouped && schedule.rows <= 32;
    // A stage has as many bytes, and from one to four scales of each row.
    if (problem.group)
      schedule.depth =
          std::clamp(2 * schedule.depth, std::max(problem.group, kLineElements),
                     kMaxScales * problem.group);
    candidates.push_back(schedule);
  };
  // While one block starts a tile or stores it, the others keep memory busy.
  if (problem.format || !problem.grouped)
    for (int blocks : {2, 4})
      add({/*rows=*/16, /*step=*/16, /*subtileN=*/64, /*depth=*/128}, 1,
          blocks);
  else
    add({/*rows=*/16, /*step=*/16, /*subtileN=*/64, /*depth=*/64}, 1, 3);
  add({/*rows=*/32, /*step=*/16, /*subtileN=*/64, /*depth=*/64}, 1, 3);
  for (int blocks : {1, 2})
    add({/*rows=*/64, /*step=*/32, /*subtileN=*/128, /*depth=*/64}, 1, blocks);
  // Decoding and scaling take registers, which leaves fewer for sums.
  if (problem.format) {
    if (!problem.group)
      add({/*rows=*/96, /*step=*/32, /*subtileN=*/128, /*depth=*/64}, 1, 2);
    add({/*rows=*/128, /*step=*/64, /*subtileN=*/64, /*depth=*/64}, 2, 1);
    return candidates;
  }
  // Where shared memory is small, only shallow stages fit.
  for (int depth : {64, 32}) {
    add({/*rows=*/128, /*step=*/64, /*subtileN=*/128, depth}, 1, 2);
    add({/*rows=*/128, /*step=*/64, /*subtileN=*/128, depth}, 2, 1);
  }
  return candidates;
}

/// Users read these errors, so they name the keys of schedule files.
static llvm::Error verifySchedule(MatmulOp op, const Schedule &schedule) {
  if (schedule.getCluster() > 1 || schedule.pingPong || schedule.unswapped)
    return llvm::createStringError(
        "alternate, paired, twin and upright are for sm_90a");
  int group = getInputGroup(op);
  int leastDepth = op.getFormat() ? std::max(kLineElements, group) : kRunLength;
  int mostDepth = std::min(256, kMaxScales * (group ? group : kLineElements));
  if (llvm::Error error = verifyBounds(
          {{"step", schedule.step, kMinTileRows, kMinTileRows, 64},
           {"rows", schedule.rows, schedule.step, schedule.step, 128},
           {"slab", schedule.subtileN, 64, 64, 128},
           {"depth", schedule.depth, kRunLength, leastDepth, mostDepth},
           {"stages", schedule.stages, 1, 2, 32},
           {"consumers", schedule.consumers, 1, 1, 2},
           {"blocks", schedule.blocks, 1, 1, 4},
           {"band", schedule.rasterGroup, 1, 1, 256}}))
    return error;
  if (!llvm::isPowerOf2_32(schedule.depth))
    return llvm::createStringError(llvm::formatv(
        "depth is {0}, but must be a power of two", schedule.depth));
  return llvm::Error::success();
}

llvm::Expected<Schedule> SM80Generator::fit(MatmulOp op, Schedule schedule,
                                            TargetAttr target) const {
  schedule.copiesRows &= static_cast<bool>(op.getSources());
  return fitStages(schedule, /*most=*/6, target,
                   [&](const Schedule &tried) -> llvm::Expected<int> {
                     if (llvm::Error error = verifySchedule(op, tried))
                       return error;
                     return TileLayout(op, tried).totalBytes;
                   });
}

/// A matmul waits for memory, or for its tiles. A tile waits for the tensor
/// cores, for L2, or for its next stage. The constants are estimates.
double SM80Generator::estimateSeconds(const MatmulProblem &problem,
                                      const Schedule &schedule, int64_t tokens,
                                      TargetAttr target) const {
  constexpr double kLaunchSeconds = 3e-6, kRefillSeconds = 1e-6;
  constexpr double kStoreSeconds = 100e-12, kUnpackSeconds = 15e-12;
  RowTiles cut = problem.cutRows(tokens, schedule);
  double weightRows = schedule.getWeightRows(), depth = problem.depth;
  double rows = cut.rows / cut.tiles, padded = cut.paddedRows / cut.tiles;
  double multiprocessors = target.getMultiprocessors();
  double waves =
      cut.tiles * std::ceil(problem.weightRows / weightRows) / multiprocessors;

  // A warp with one block of weights reads twice the rows for each product.
  double multiply = 2 * padded * weightRows * depth * multiprocessors /
                    (target.getFlopsPerSecond() * problem.tensorSpeedup) *
                    (schedule.subtileN == 64 ? 1.5 : 1);
  // Each stage costs a barrier, and each piece of a row costs memory, about as
  // much as this depth does.
  constexpr double kOverheadDepth = 12;
  double overhead = 1 + kOverheadDepth / schedule.depth;
  multiply *= overhead;
  // The tensor cores idle while a lone warp waits, and during a burst of
  // copies.
  if (schedule.blocks * schedule.consumers == 1)
    multiply *= 1.3;
  if (schedule.stages == 2)
    multiply *= 1.2;
  if (problem.format &&
      !(problem.group && problem.format.getTraits().isNative()))
    multiply += weightRows * depth * kUnpackSeconds;
  double load = (weightRows * problem.weightBytes + rows * problem.inputBytes) *
                depth * multiprocessors / target.getL2BytesPerSecond();
  double refill =
      std::ceil(depth / schedule.depth) * kRefillSeconds /
      ((schedule.stages - 1) * std::clamp<double>(waves, 1, schedule.blocks));
  double tile = overlap(multiply, overlap(load, refill)) +
                rows * weightRows * kStoreSeconds / schedule.blocks;

  double bytes =
      problem.countWeightBytes(tokens) * (schedule.streaming ? 1 : overhead) +
      cut.rows * problem.epilogueRowBytes;
  return kLaunchSeconds + overlap(bytes / target.getBytesPerSecond(),
                                  std::max(1.0, waves) * tile);
}
