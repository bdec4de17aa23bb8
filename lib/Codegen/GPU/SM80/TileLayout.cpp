//===- TileLayout.cpp - Where a tile lies in a block ----------------------===//

#include "TileLayout.h"

#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"

using namespace mlir;
using namespace mlir::moegpu::ampere;

TileLayout::TileLayout(MatmulOp op, const Schedule &schedule) {
  moe::FormatAttr format = op.getFormatAttr();
  threads = schedule.consumers * kWarpsPerConsumer * kWarpSize;
  // A square part reads the least of shared memory, but decodes weights twice.
  bool isLarge = schedule.subtileN > 64 && schedule.step == 64;
  rowWarps = isLarge && !format ? 2 : 1;
  blocks = schedule.subtileN * rowWarps / (kWarpsPerConsumer * kMmaSize);
  weightBits = format ? format.getTraits().bits : 8 * kElementBytes;
  group = getInputGroup(op);
  inputBytes = group ? 1 : kElementBytes;

  weights = {schedule.getWeightRows(), schedule.depth * weightBits / 8};
  if (op.getTransposed())
    weights = {schedule.depth, schedule.getWeightRows() * kElementBytes};
  rows = {schedule.rows, schedule.depth * inputBytes};
  stageBytes = weights.getBytes() + rows.getBytes();

  sums = {schedule.rows, schedule.getWeightRows() * kScaleBytes};
  int unit = rowWarps * kMmaSize, room = schedule.stages * stageBytes;
  while (sums.lines > unit &&
         (sums.getBytes() > room || schedule.rows % sums.lines != 0))
    sums.lines -= unit;
  totalBytes = std::max(room, sums.getBytes()) + kVectorBytes;
}
