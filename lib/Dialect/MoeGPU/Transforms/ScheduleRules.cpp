//===- ScheduleRules.cpp - Which schedule suits which matmul --------------===//

#include "ScheduleRules.h"

#include "moe/Dialect/MoeGPU/IR/SharedLayout.h"

using namespace mlir;
using namespace mlir::moegpu;

namespace {
/// A schedule that is still being decided.
struct Draft {
  int rows;
  int step;
  int slab;
  int depth = kLineElements;
  int consumers = 1;
  bool alternate = false;
  int cluster = 1;
  int blocks = 1;
  int band = 16;
  bool streaming = false;
  int sharedBytes = kMaxSharedBytes;
};
} // namespace

/// Completes `draft` with as many stages as its shared memory holds.
static ScheduleAttr withMostStages(MatmulOp op, const Draft &draft) {
  for (int stages = 16;; --stages) {
    auto schedule = ScheduleAttr::get(
        op.getContext(), draft.rows, draft.step, draft.slab, draft.depth,
        stages, draft.consumers, draft.alternate, draft.cluster, draft.blocks,
        draft.band, draft.streaming);
    if (SharedLayout(getRingType(op, schedule)).totalBytes <= draft.sharedBytes)
      return schedule;
  }
}

static Draft draftFewRows(MatmulOp op) {
  Draft draft{/*rows=*/16, /*step=*/16, /*slab=*/64};
  draft.depth = 128;
  draft.streaming = static_cast<bool>(op.getTiles());
  draft.sharedBytes = kMaxSharedBytes / 2 - 1024;
  return draft;
}

static Draft draftSomeRows(MatmulOp op) {
  Draft draft{/*rows=*/96, /*step=*/32, /*slab=*/64};
  draft.consumers = 2;
  return draft;
}

static Draft draftManyRows(MatmulOp op) {
  Draft draft{/*rows=*/192, /*step=*/32, /*slab=*/128};
  draft.consumers = 2;
  if (op.getWeights().getType().getShape().end()[-2] <= 128)
    draft.slab = 64;
  return draft;
}

SmallVector<Regime> moegpu::chooseRegimes(ArrayRef<MatmulOp> matmuls) {
  MatmulOp first = matmuls.front();
  int64_t experts =
      first.getTiles() ? first.getWeights().getType().getDimSize(0) : 1;
  auto regime = [&](int64_t rowsPerExpert, Draft (*draft)(MatmulOp)) {
    return Regime{rowsPerExpert * experts,
                  llvm::map_to_vector(matmuls, [&](MatmulOp op) {
                    return withMostStages(op, draft(op));
                  })};
  };
  return {regime(8, draftFewRows), regime(80, draftSomeRows),
          regime(0, draftManyRows)};
}
