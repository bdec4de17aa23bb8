//===- Candidates.cpp - The schedules that suit Hopper --------------------===//

#include "Generator.h"
#include "moe/Dialect/Hopper/IR/SharedLayout.h"
#include "moe/Dialect/MoeGPU/Utils/MatmulProblem.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

/// The narrowest tiles spread even one token's weights over the whole GPU.
static void addFewRows(const MatmulProblem &problem,
                       SmallVectorImpl<Schedule> &candidates) {
  for (int rows : {16, 32}) {
    Schedule schedule{rows, /*step=*/16, /*subtileN=*/64};
    schedule.streaming = problem.grouped;
    // Long rows stream best in long pieces.
    schedule.depth = 256;
    candidates.push_back(schedule);
    // A second block keeps loading while the first goes from tile to tile.
    schedule.depth = 128;
    schedule.blocks = 2;
    candidates.push_back(schedule);
  }
}

/// One tile holds all of an expert's rows, so each weight is loaded once.
static void addSomeRows(const MatmulProblem &problem,
                        SmallVectorImpl<Schedule> &candidates) {
  Schedule schedule{/*rows=*/192, /*step=*/32, /*subtileN=*/64};
  schedule.consumers = 2;
  schedule.rasterGroup = 4;
  // Keeps the tokens in L2, since each is gathered several times.
  schedule.streaming = problem.gathers;
  candidates.push_back(schedule);
}

/// The largest tiles that leave four stages, shared between two blocks.
static void addManyRows(const MatmulProblem &problem,
                        SmallVectorImpl<Schedule> &candidates) {
  Schedule schedule{/*rows=*/176, /*step=*/16, /*subtileN=*/128};
  // A dense matmul has one ragged tile, so fewer shapes do, and compile sooner.
  if (!problem.grouped)
    std::tie(schedule.rows, schedule.step) = std::pair(160, 32);
  // A gate is too narrow to repay the time that these take to compile.
  if (!problem.grouped && problem.weightRows <= schedule.subtileN)
    return;
  // An adapter's few weights would leave most of a wide tile empty.
  if (problem.weightRows <= kMmaWeightRows) {
    schedule.subtileN = kMmaWeightRows;
    schedule.blocks = 2;
    return candidates.push_back(schedule);
  }
  schedule.consumers = 2;
  schedule.rasterGroup = 8;
  if (problem.weightRows <= schedule.subtileN) {
    schedule.pingPong = true;
    return candidates.push_back(schedule);
  }
  schedule.multicastsWeights = true;
  candidates.push_back(schedule);
  if (problem.gathers) {
    // Gathering slows the tensor cores, which for wide experts outweighs a
    // copy.
    schedule.copiesRows = true;
  } else {
    // With a short K, storing takes too long to leave the tensor cores idle.
    schedule.multicastsWeights = false;
    schedule.pingPong = true;
    schedule.multicastsRows = true;
  }
  candidates.push_back(schedule);
}

/// Scaling needs a second set of sums, which leaves room for fewer rows.
static void addScaled(const MatmulProblem &problem,
                      SmallVectorImpl<Schedule> &candidates) {
  Schedule few{/*rows=*/16, /*step=*/16, /*subtileN=*/64, /*depth=*/256};
  few.streaming = problem.grouped;
  few.blocks = 2;
  candidates.push_back(few);
  few.depth = 512;
  few.blocks = 1;
  candidates.push_back(few);

  Schedule many{/*rows=*/128, /*step=*/16, /*subtileN=*/128, /*depth=*/128};
  many.consumers = 2;
  many.rasterGroup = 8;
  many.streaming = problem.grouped;
  candidates.push_back(many);
  many.streaming = false;
  candidates.push_back(many);
  // Reading many rows' scales crowds shared memory, which padding does not.
  many.step = kMmaWeightRows;
  many.unswapped = true;
  candidates.push_back(many);
  // At the power limit, what L2 need not deliver twice leaves a faster clock.
  many.multicastsRows = true;
  many.copiesRows = problem.gathers;
  candidates.push_back(many);
}

/// Decoding a block and scaling its sums leave the tensor cores idle, so a tile
/// has one block of as many rows as the registers hold.
static void addDecodedAndScaled(const MatmulProblem &problem,
                                SmallVectorImpl<Schedule> &candidates) {
  Schedule few{/*rows=*/16, /*step=*/16, /*subtileN=*/64, /*depth=*/256};
  few.streaming = problem.grouped;
  few.blocks = 2;
  candidates.push_back(few);
  std::tie(few.rows, few.consumers, few.blocks) = std::tuple(32, 2, 1);
  candidates.push_back(few);

  Schedule many{/*rows=*/176, /*step=*/16, /*subtileN=*/64, /*depth=*/128};
  many.consumers = 2;
  many.rasterGroup = 8;
  candidates.push_back(many);
}

/// Unpacking needs many warps to hide its latencies, and many rows to pay off.
static void addPacked(const MatmulProblem &problem,
                      SmallVectorImpl<Schedule> &candidates) {
  Schedule few{/*rows=*/16, /*step=*/16, /*subtileN=*/64,
               getMostDecodedDepth(problem.format)};
  few.streaming = problem.grouped;
  auto add = [&](int rows, int consumers, int blocks) {
    std::tie(few.rows, few.consumers, few.blocks) = {rows, consumers, blocks};
    candidates.push_back(few);
  };
  // Short tiles share a loader, and long ones stay narrow to finish together.
  if (problem.depth <= 1024) {
    add(16, /*consumers=*/2, /*blocks=*/2);
    add(32, /*consumers=*/2, /*blocks=*/2);
  } else {
    add(16, /*consumers=*/1, /*blocks=*/2);
    add(16, /*consumers=*/1, /*blocks=*/3);
    add(32, /*consumers=*/2, /*blocks=*/1);
  }

  // The codes of 8-bit weights take twice the registers.
  int rows = problem.format.getPacking() == 1 ? 128 : 160;
  Schedule many{rows, /*step=*/32, /*subtileN=*/128, /*depth=*/128};
  many.consumers = 2;
  many.rasterGroup = 8;
  candidates.push_back(many);
}

/// The loader bounds these, so wide tiles spread its work on the rows.
static void addExpanded(SmallVectorImpl<Schedule> &candidates) {
  for (int rows : {32, 160}) {
    Schedule schedule{rows, /*step=*/32, /*subtileN=*/128};
    schedule.consumers = 2;
    schedule.rasterGroup = 8;
    candidates.push_back(schedule);
  }
}

SmallVector<Schedule> SM90Generator::getCandidates(const MatmulProblem &problem,
                                                   TargetAttr target) const {
  SmallVector<Schedule> candidates;
  switch (getMmaKind(problem.format)) {
  case MmaKind::Plain:
    if (problem.expands) {
      addExpanded(candidates);
      break;
    }
    addFewRows(problem, candidates);
    addSomeRows(problem, candidates);
    addManyRows(problem, candidates);
    break;
  case MmaKind::Scaled:
    if (problem.format.getTraits().isNative())
      addScaled(problem, candidates);
    else
      addDecodedAndScaled(problem, candidates);
    break;
  case MmaKind::Packed:
    addPacked(problem, candidates);
    break;
  }
  // Weights this small stay in L2 from one row tile to the next in any order.
  if (problem.grouped && problem.getExpertBytes() <= target.getL2Bytes() / 4.0)
    for (Schedule &schedule : candidates)
      schedule.rasterGroup = 1;
  return candidates;
}

llvm::Expected<Schedule> SM90Generator::fit(MatmulOp op, Schedule schedule,
                                            TargetAttr target) const {
  schedule.copiesRows &= static_cast<bool>(op.getSources());
  if (schedule.multicastsRows && op.getSources() && !schedule.copiesRows)
    return llvm::createStringError(
        "the matmul gathers its rows, so twin needs copy_rows");
  if (schedule.unswapped && op.getBias())
    return llvm::createStringError(
        "the matmul has a bias, so cannot be upright");

  auto countBytes = [&](const Schedule &tried) -> llvm::Expected<int> {
    if (llvm::Error error = verifySchedule(tried))
      return error;
    return SharedLayout(getPipelineType(op, tried)).totalBytes;
  };
  if (llvm::Error error = fitStages(schedule, /*most=*/16, target, countBytes)
                              .moveInto(schedule))
    return error;
  if (llvm::Error error = verifyPipeline(getPipelineType(op, schedule)))
    return error;
  return schedule;
}
