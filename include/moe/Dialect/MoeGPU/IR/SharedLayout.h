//===- SharedLayout.h - Where a ring's parts lie ----------------*- C++ -*-===//

#ifndef MOE_DIALECT_MOEGPU_IR_SHAREDLAYOUT_H
#define MOE_DIALECT_MOEGPU_IR_SHAREDLAYOUT_H

#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moegpu {

/// Returns the result columns that one consumer makes under `schedule`.
int getSlabColumns(MatmulOp op, ScheduleAttr schedule);

/// Returns the result columns of a whole tile.
int getTileColumns(MatmulOp op, ScheduleAttr schedule);

/// Returns true if a tile of `op` holds whole lines of quantised values.
bool canQuantize(MatmulOp op, ScheduleAttr schedule);

/// Returns the ring that `op` has under `schedule`.
RingType getRingType(MatmulOp op, ScheduleAttr schedule);

/// Checks that the ring's schedule suits its weights, and fits a block.
LogicalResult verifySchedule(RingType ring,
                             function_ref<InFlightDiagnostic()> emitError);

/// Sizes and offsets in bytes, for schedule selection and lowering alike. The
/// stages come first. Each holds its weight panels, then its row panels.
struct SharedLayout {
  static constexpr int kBarrierBytes = 8;

  explicit SharedLayout(RingType ring);

  /// Only 4-bit weights may have less than a whole line in a stage.
  int weightLineBytes;
  int weightPanels;
  int weightPanelBytes;
  int rowPanels;
  int rowPanelBytes;
  int rowsOffset;
  int stageBytes;

  /// Each stage's scales: for e4m3, those of one group after the other; for
  /// 4-bit weights, `scalePitch` bytes for each weight row.
  int scalesOffset;
  int scaleBytes;
  int scalePitch;

  /// Each team of consumers has two staging buffers of `stagedRows` rows.
  int stagingOffset;
  int stagedRows;
  int stagingPitch;

  /// A barrier for each stage, a barrier for each stage, and one a consumer.
  int fullOffset;
  int emptyOffset;
  int turnOffset;

  /// A queue of announced tiles, as long as a barrier each.
  int queueOffset;
  int queueLength;

  int totalBytes;
};

} // namespace mlir::moegpu

#endif // MOE_DIALECT_MOEGPU_IR_SHAREDLAYOUT_H
