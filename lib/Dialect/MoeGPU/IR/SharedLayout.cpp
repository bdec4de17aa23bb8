//===- SharedLayout.cpp - Where a ring's parts lie ------------------------===//

#include "moe/Dialect/MoeGPU/IR/SharedLayout.h"

#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace mlir::moegpu;

/// Two batches of unpacked weights: one being multiplied, one being made.
constexpr int kUnpackingRegisters = 32;

int moegpu::getSlabColumns(MatmulOp op, ScheduleAttr schedule) {
  return schedule.getSlab() / (op.getGating() ? 2 : 1);
}

int moegpu::getTileColumns(MatmulOp op, ScheduleAttr schedule) {
  return getSlabColumns(op, schedule) * schedule.getSlabsPerTile();
}

bool moegpu::canQuantize(MatmulOp op, ScheduleAttr schedule) {
  return getTileColumns(op, schedule) % kLineBytes == 0;
}

/// Where a slab lies within one block, its rows share a scale, and with it the
/// products with the activations' scales.
static int countSlabScales(MatmulOp op, ScheduleAttr schedule) {
  moe::FormatAttr format = op.getFormatAttr();
  if (!format || !format.quantizesInput())
    return 0;
  int columns = getSlabColumns(op, schedule);
  if (op.getGating() != moe::Gating::Stacked)
    return format.getBlockRows() % schedule.getSlab() == 0 ? 1
                                                           : schedule.getSlab();
  return format.getBlockRows() % columns == 0 && op.getColumns() % columns == 0
             ? 2
             : schedule.getSlab();
}

static int getOddScaleBytes(MatmulOp op) {
  if (!op.getFormat() || op.getFormat()->quantizesInput())
    return 0;
  int bytes = moe::getWidth(op.getScales()) *
              op.getScales().getType().getElementTypeBitWidth() / 8;
  return bytes % kVectorBytes == 0 ? 0 : bytes;
}

RingType moegpu::getRingType(MatmulOp op, ScheduleAttr schedule) {
  // Staging transposes 16-bit values into whole, aligned vectors.
  bool staged = !getElementTypeOrSelf(op.getOutput()).isF32() &&
                op.getColumns() % kVectorElements == 0;
  bool quantizes = op.getQuantization() && canQuantize(op, schedule);
  // Upright, each warp has whole rows, and stages a line's worth at a time.
  bool upright = schedule.getUpright();
  int columns = upright ? kLineBytes : getSlabColumns(op, schedule);
  return RingType::get(op.getContext(), getElementTypeOrSelf(op.getInput()),
                       schedule, static_cast<bool>(op.getSources()),
                       staged ? columns : 0,
                       quantizes && !upright ? schedule.getSlabsPerTile() : 1,
                       op.getFormatAttr(), op.getTransposed(),
                       countSlabScales(op, schedule), getOddScaleBytes(op));
}

LogicalResult
moegpu::verifySchedule(RingType ring,
                       function_ref<InFlightDiagnostic()> emitError) {
  auto refuse = [&](const Twine &reason) { return emitError() << reason; };
  ScheduleAttr schedule = ring.getSchedule();
  int depth = schedule.getDepth();
  if (ring.getTransposed() && schedule.getPaired() &&
      schedule.getWeightRows() == kMmaWeightRows)
    return refuse("cannot halve 64 transposed weight rows for a pair");
  if (schedule.getUpright() &&
      (!ring.isScaled() || ring.getSlabScales() == schedule.getSlab() ||
       ring.getStagedColumns() == 0))
    return refuse("upright tiles need e4m3 weights whose blocks hold a whole "
                  "slab, and aligned rows of 16-bit results");
  if (depth % ring.getLineElements() != 0)
    return refuse("has e4m3 weights, so needs a depth in steps of 128, not " +
                  Twine(depth));
  if (ring.isPacked() &&
      (!llvm::isPowerOf2_32(depth) || depth > 2 * kLineBytes))
    return refuse(
        "has 4-bit weights, so needs a depth of 64, 128 or 256, not " +
        Twine(depth));

  // Scaling sums a group apart, and unpacking holds weights in registers.
  int sums = schedule.getRows() * schedule.getSlab() / kWarpgroupSize;
  if (ring.isScaled())
    sums += schedule.getRows() * kMmaWeightRows / kWarpgroupSize;
  else if (ring.isPacked())
    sums += kUnpackingRegisters;
  if (sums > kMaxSumsPerThread)
    return refuse("needs " + Twine(sums) + " registers for a tile, but a " +
                  "thread can spare " + Twine(kMaxSumsPerThread));
  if (int bytes = SharedLayout(ring).totalBytes; bytes > kMaxSharedBytes)
    return refuse("the schedule takes " + Twine(bytes) +
                  " bytes of shared memory, but a block has " +
                  Twine(kMaxSharedBytes));
  return success();
}

SharedLayout::SharedLayout(RingType ring) {
  ScheduleAttr schedule = ring.getSchedule();
  int rowBytes = schedule.getDepth() * ring.getElementBytes();
  int weightBytes = ring.isPacked() ? schedule.getDepth() / 2 : rowBytes;
  weightLineBytes = std::min(weightBytes, kLineBytes);
  weightPanels = weightBytes / weightLineBytes;
  weightPanelBytes = schedule.getWeightRows() * weightLineBytes;
  rowPanels = rowBytes / kLineBytes;
  rowPanelBytes = schedule.getRows() * kLineBytes;
  rowsOffset = weightPanels * weightPanelBytes;
  stageBytes = rowsOffset + rowPanels * rowPanelBytes;

  scalesOffset = schedule.getStages() * stageBytes;
  scaleBytes = 0;
  scalePitch = kVectorBytes;
  if (ring.getOddScaleBytes() != 0)
    scalePitch = std::max(scalePitch, ring.getOddScaleWords() * kWordBytes);
  if (ring.isScaled())
    scaleBytes =
        ring.getGroupsPerStage() * ring.getScalesPerGroup() * kScaleBytes;
  else if (ring.isPacked())
    scaleBytes = schedule.getWeightRows() * scalePitch;

  // The padding spreads a column's rows over all banks.
  int columns = ring.getStagedColumns() * ring.getTeam();
  stagingPitch = columns ? columns * kElementBytes + kVectorBytes : 0;
  stagingOffset = scalesOffset + schedule.getStages() * scaleBytes;
  int teams = schedule.getConsumers() / ring.getTeam();

  // A loader is at most a ring ahead of the slowest reader, even if each tile
  // is one stage, and announces at most two tiles further.
  queueLength = schedule.getStages() + 4;

  // More staged rows mean fewer barriers, but are not worth a stage.
  for (int rows : {32, 16, kFragmentSize}) {
    stagedRows = std::gcd(rows, schedule.getRows());
    fullOffset = stagingOffset + teams * 2 * stagedRows * stagingPitch;
    emptyOffset = fullOffset + schedule.getStages() * kBarrierBytes;
    turnOffset = emptyOffset + schedule.getStages() * kBarrierBytes;
    queueOffset = turnOffset + schedule.getConsumers() * kBarrierBytes;
    totalBytes = queueOffset + queueLength * kBarrierBytes;
    if (totalBytes <= kMaxSharedBytes)
      break;
  }
}
