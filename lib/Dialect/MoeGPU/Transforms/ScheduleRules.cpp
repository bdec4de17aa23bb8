//===- ScheduleRules.cpp - Which schedule suits which matmul --------------===//
//
// What bounds a matmul follows from the rows that share each weight. A few wait
// for the weights to arrive, and many for the tensor cores and for power.
//
//===----------------------------------------------------------------------===//

#include "ScheduleRules.h"

#include "moe/Dialect/MoeGPU/IR/SharedLayout.h"

using namespace mlir;
using namespace mlir::moegpu;

namespace {
/// A schedule that lacks only its number of stages.
struct Draft {
  int rows;
  int step;
  int slab;
  int depth = kLineElements;
  int consumers = 1;
  bool alternate = false;
  bool paired = false;
  bool twin = false;
  int blocks = 1;
  int band = 16;
  bool streaming = false;
};

struct Problem {
  explicit Problem(MatmulOp op)
      : depth(moe::getWidth(op.getInput())),
        weightRows(op.getWeights().getType().getShape().end()[-2]),
        grouped(op.getTiles()), gathers(op.getSources()) {}

  int64_t depth;
  int64_t weightRows;
  bool grouped;
  bool gathers;
};
} // namespace

/// Completes `draft` with as many stages as its share of shared memory holds.
static ScheduleAttr withMostStages(MatmulOp op, const Draft &draft) {
  // The system keeps 1 KiB for each block.
  constexpr int kReservedBytes = 1024;
  int bytes =
      (kMaxSharedBytes + kReservedBytes) / draft.blocks - kReservedBytes;
  for (int stages = 16;; --stages) {
    auto schedule = ScheduleAttr::get(
        op.getContext(), draft.rows, draft.step, draft.slab, draft.depth,
        stages, draft.consumers, draft.alternate, draft.paired, draft.twin,
        draft.blocks, draft.band, draft.streaming);
    if (SharedLayout(getRingType(op, schedule)).totalBytes <= bytes)
      return schedule;
  }
}

/// The narrowest tiles spread even one token's weights over the whole GPU.
static Draft draftFewRows(const Problem &problem) {
  Draft draft{/*rows=*/16, /*step=*/16, /*slab=*/64};
  draft.streaming = problem.grouped;
  // Long rows stream best in long pieces. Short ones make short tiles, and a
  // second block keeps loading while the first goes from one to the next.
  bool isLong = problem.depth >= 4096;
  draft.depth = isLong ? 256 : 128;
  draft.blocks = isLong ? 1 : 2;
  return draft;
}

/// One tile holds all of an expert's rows, so each weight is loaded once.
static Draft draftSomeRows(const Problem &problem) {
  Draft draft{/*rows=*/192, /*step=*/32, /*slab=*/64};
  draft.consumers = 2;
  draft.band = 4;
  // Keeps the tokens in L2, since each is gathered several times.
  draft.streaming = problem.gathers;
  return draft;
}

/// The largest tiles that leave four stages, shared between two blocks.
static Draft draftManyRows(const Problem &problem) {
  Draft draft{/*rows=*/160, /*step=*/problem.grouped ? 16 : 32, /*slab=*/128};
  draft.consumers = 2;
  draft.band = 8;
  // With a short K, storing takes too long to leave the tensor cores idle.
  draft.alternate = problem.depth <= 1024 && !problem.gathers;
  draft.twin = draft.alternate && problem.weightRows > draft.slab;
  draft.paired = !draft.alternate;
  return draft;
}

SmallVector<Regime> moegpu::chooseRegimes(ArrayRef<MatmulOp> matmuls) {
  MatmulOp first = matmuls.front();
  auto upTo = [&](int64_t rows, Draft (*draft)(const Problem &)) {
    return Regime{rows, llvm::map_to_vector(matmuls, [&](MatmulOp op) {
                    return withMostStages(op, draft(Problem(op)));
                  })};
  };
  if (first.getTiles()) {
    // An expert's rows scatter about their mean, which must stay below a tile.
    int64_t experts = first.getWeights().getType().getDimSize(0);
    return {upTo(8 * experts, draftFewRows), upTo(160 * experts, draftSomeRows),
            upTo(0, draftManyRows)};
  }

  // A dense matmul has few tiles, so it takes larger ones only once they fill
  // the GPU. A gate is too narrow for the largest.
  constexpr int64_t kMultiprocessors = 132;
  int64_t weightRows = Problem(first).weightRows;
  auto filling = [&](int64_t tiles, int64_t tileRows, int64_t tileWeightRows) {
    return tileRows *
           llvm::divideCeilSigned(
               tiles, llvm::divideCeilSigned(weightRows, tileWeightRows));
  };
  Regime few = upTo(filling(2 * kMultiprocessors, 16, 64), draftFewRows);
  if (weightRows <= 512)
    return {few, upTo(0, draftSomeRows)};
  return {few, upTo(filling(2 * kMultiprocessors, 160, 256), draftSomeRows),
          upTo(0, draftManyRows)};
}

bool moegpu::prefersCopiedRows(MatmulOp op) {
  // Gathering slows the tensor cores by a twelfth, which is more than a copy
  // costs once each row meets this many weight rows.
  constexpr int64_t kBreakEven = 12288;
  Problem problem(op);
  return problem.gathers && problem.weightRows >= kBreakEven &&
         op.getScheduleAttr().getPaired();
}
