//===- SharedLayout.h - Where a pipeline's parts lie ------------*- C++ -*-===//

#ifndef MOE_DIALECT_HOPPER_IR_SHAREDLAYOUT_H
#define MOE_DIALECT_HOPPER_IR_SHAREDLAYOUT_H

#include "moe/Dialect/Hopper/IR/Hopper.h"

namespace mlir::moegpu::hopper {

/// Returns the pipeline that `op` has under a verified `schedule`.
PipelineType getPipelineType(MatmulOp op, const Schedule &schedule);

/// A stage holds at most a line of weights that are decoded, and a vector of
/// their scales.
int getMostDecodedDepth(moe::FormatAttr format);

/// Checks that the pipeline's schedule suits its weights, and fits a block.
llvm::Error verifyPipeline(PipelineType pipeline);

/// Sizes and offsets in bytes, for schedule selection and lowering alike. The
/// stages come first. Each holds its weight panels, then its row panels. A
/// *panel* has one swizzled line of K for each of a tile's rows.
struct SharedLayout {
  static constexpr int kBarrierBytes = 8;

  explicit SharedLayout(PipelineType pipeline);

  /// Only decoded weights may have less than a whole line in a stage.
  int weightLineBytes;
  int weightPanels;
  int weightPanelBytes;
  int rowPanels;
  int rowPanelBytes;
  int rowsOffset;
  int stageBytes;

  /// Each stage's scales: for e4m3, those of one group after the other; for
  /// packed weights, `scalePitch` bytes for each weight row.
  int scalesOffset;
  int scaleBytes;
  int scalePitch;

  /// An unswapped tile has its rows' scales apart, `rowScalePitch` bytes for
  /// each row. They are copied in whole vectors, which serve `rowScaleStages`
  /// stages, and so need more slots than there are stages.
  int rowScalesOffset;
  int rowScalePitch;
  int rowScaleStages;
  int rowScaleSlots;

  /// Each team of consumers has two staging buffers of `stagedRows` rows.
  int stagingOffset;
  int stagedRows;
  int stagingPitch;

  /// The mbarriers: a *full* and an *empty* one for each stage, and one for
  /// each ping-pong consumer's turn.
  int fullOffset;
  int emptyOffset;
  int turnOffset;

  /// A queue of announced tiles, whose entries have the size of a barrier.
  int queueOffset;
  int queueLength;

  int totalBytes;
};

} // namespace mlir::moegpu::hopper

#endif // MOE_DIALECT_HOPPER_IR_SHAREDLAYOUT_H
