//===- SharedLayout.cpp - Where a ring's parts lie ------------------------===//

#include "moe/Dialect/MoeGPU/IR/SharedLayout.h"

#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace mlir::moegpu;

int moegpu::getSlabColumns(MatmulOp op, ScheduleAttr schedule) {
  return schedule.getSlab() / (op.getGating() ? 2 : 1);
}

RingType moegpu::getRingType(MatmulOp op, ScheduleAttr schedule) {
  // Staging transposes 16-bit values into whole, aligned vectors.
  bool staged = !getElementTypeOrSelf(op.getOutput()).isF32() &&
                moe::getWidth(op.getOutput()) % kVectorElements == 0;
  return RingType::get(op.getContext(), getElementTypeOrSelf(op.getInput()),
                       schedule, static_cast<bool>(op.getSources()),
                       staged ? getSlabColumns(op, schedule) : 0);
}

SharedLayout::SharedLayout(RingType ring) {
  ScheduleAttr schedule = ring.getSchedule();
  panels = schedule.getDepth() / kLineElements;
  weightPanelBytes = schedule.getWeightRows() * kLineBytes;
  rowPanelBytes = schedule.getRows() * kLineBytes;
  rowsOffset = panels * weightPanelBytes;
  stageBytes = rowsOffset + panels * rowPanelBytes;

  // The padding spreads a column's rows over all banks.
  int columns = ring.getStagedColumns();
  stagingPitch = columns ? columns * kElementBytes + kVectorBytes : 0;
  stagingOffset = schedule.getStages() * stageBytes;

  // A loader is at most a ring ahead of the slowest reader, even if each tile
  // is one stage, and announces at most two tiles further.
  queueLength = schedule.getStages() + 4;

  // More staged rows mean fewer barriers, but are not worth a stage.
  for (int rows : {32, 16}) {
    stagedRows = std::gcd(rows, schedule.getRows());
    fullOffset =
        stagingOffset + schedule.getConsumers() * 2 * stagedRows * stagingPitch;
    emptyOffset = fullOffset + schedule.getStages() * kBarrierBytes;
    turnOffset = emptyOffset + schedule.getStages() * kBarrierBytes;
    queueOffset = turnOffset + schedule.getConsumers() * kBarrierBytes;
    totalBytes = queueOffset + queueLength * kBarrierBytes;
    if (totalBytes <= kMaxSharedBytes)
      break;
  }
}
