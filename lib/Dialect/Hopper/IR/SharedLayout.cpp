//===- SharedLayout.cpp - Where a pipeline's parts lie --------------------===//

#include "moe/Dialect/Hopper/IR/SharedLayout.h"

#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

/// Two batches of unpacked weights: one being multiplied, one being made.
constexpr int kUnpackingRegisters = 32;

/// Where a subtile lies within one block, its rows share a scale, and with it
/// the products with the activations' scales.
static int countSubtileScales(MatmulOp op, Schedule schedule) {
  moe::FormatAttr format = op.getFormatAttr();
  if (getMmaKind(format) != MmaKind::Scaled)
    return 0;
  int columns = op.getSubtileColumns(schedule);
  if (op.getGating() != moe::Gating::Stacked)
    return format.getBlockRows() % schedule.subtileN == 0 ? 1
                                                          : schedule.subtileN;
  return format.getBlockRows() % columns == 0 && op.getColumns() % columns == 0
             ? 2
             : schedule.subtileN;
}

static int getOddScaleBytes(MatmulOp op) {
  if (getMmaKind(op.getFormatAttr()) != MmaKind::Packed)
    return 0;
  int bytes = moe::getWidth(op.getScales()) *
              op.getScales().getType().getElementTypeBitWidth() / 8;
  return bytes % kVectorBytes == 0 ? 0 : bytes;
}

PipelineType hopper::getPipelineType(MatmulOp op, const Schedule &schedule) {
  // Staging transposes 16-bit values into whole, aligned vectors.
  auto isF32 = [](Value output) {
    return getElementTypeOrSelf(output).isF32();
  };
  bool staged = op.getColumns() % kVectorElements == 0 &&
                (schedule.unswapped ? llvm::none_of(op.getOutputs(), isF32)
                                    : !llvm::all_of(op.getOutputs(), isF32));
  // A quantised line spans the subtiles.
  bool quantizes = op.getEncoding() && op.getEncoding()->isQuantized() &&
                   op.canEncode(schedule);
  // Unswapped, each warp has whole rows, and stages a line's worth at a time.
  bool unswapped = schedule.unswapped;
  int columns = unswapped ? kLineBytes : op.getSubtileColumns(schedule);
  return PipelineType::get(
      op.getContext(), getElementTypeOrSelf(op.getInput()), schedule,
      op.getSources() || op.getExpanded(), staged ? columns : 0,
      quantizes && !unswapped ? schedule.getSubtiles() : 1, op.getFormatAttr(),
      op.getTransposed(), countSubtileScales(op, schedule),
      getOddScaleBytes(op), op.getExpanded().has_value(),
      /*gathers_lines=*/false);
}

int hopper::getMostDecodedDepth(moe::FormatAttr format) {
  int64_t depth = kLineBytes * format.getPacking();
  if (format.hasZeroPoints())
    depth = std::min(depth, format.getBlockColumns() * kVectorBytes /
                                (2 * kElementBytes));
  return static_cast<int>(depth);
}

llvm::Error hopper::verifyPipeline(PipelineType pipeline) {
  auto refuse = [](const Twine &reason) {
    return llvm::createStringError(reason);
  };
  Schedule schedule = pipeline.getSchedule();
  int depth = schedule.depth;
  if (pipeline.getTransposed() && schedule.multicastsWeights &&
      schedule.getWeightRows() == kMmaWeightRows)
    return refuse("cannot halve 64 transposed weight rows for a pair");
  if (pipeline.getWritesWeights() &&
      (schedule.getCluster() > 1 || schedule.getSubtiles() != 2 ||
       schedule.blocks > 1 || depth != kLineElements))
    return refuse(
        "expands its weights, so needs a depth of 64, and one block of two "
        "consumers that neither alternate nor are in a cluster");
  if (schedule.unswapped && (!pipeline.isScaled() ||
                             pipeline.getSubtileScales() == schedule.subtileN ||
                             pipeline.getStagedColumns() == 0))
    return refuse("upright tiles need e4m3 weights whose blocks hold a whole "
                  "slab, and aligned rows of 16-bit results");
  if (depth % pipeline.getLineElements() != 0)
    return refuse("has e4m3 weights, so needs a depth in steps of 128, not " +
                  Twine(depth));
  if (pipeline.decodes()) {
    int most = getMostDecodedDepth(pipeline.getFormat());
    if (!llvm::isPowerOf2_32(depth) || depth > most)
      return refuse("decodes its weights, so needs a depth that is a power of "
                    "two up to " +
                    Twine(most) + ", not " + Twine(depth));
  }

  // Scaling sums a group apart, and unpacking holds weights in registers.
  int sums = schedule.rows * schedule.subtileN / kWarpgroupSize;
  if (pipeline.isScaled())
    sums += schedule.rows * kMmaWeightRows / kWarpgroupSize;
  if (pipeline.decodes())
    sums += pipeline.isPacked() ? kUnpackingRegisters : kUnpackingRegisters / 2;
  // The loader gets these.
  if (pipeline.getWritesWeights())
    sums += kUnpackingRegisters;
  if (sums > kMaxSumsPerThread)
    return refuse("needs " + Twine(sums) + " registers for a tile, but a " +
                  "thread can spare " + Twine(kMaxSumsPerThread));
  if (int bytes = SharedLayout(pipeline).totalBytes; bytes > kMaxSharedBytes)
    return refuse("the schedule takes " + Twine(bytes) +
                  " bytes of shared memory, but a block has " +
                  Twine(kMaxSharedBytes));
  return llvm::Error::success();
}

SharedLayout::SharedLayout(PipelineType pipeline) {
  Schedule schedule = pipeline.getSchedule();
  int rowBytes = schedule.depth * pipeline.getElementBytes();
  int weightBytes =
      pipeline.getFormat() ? schedule.depth / pipeline.getPacking() : rowBytes;
  weightLineBytes = std::min(weightBytes, kLineBytes);
  weightPanels = weightBytes / weightLineBytes;
  weightPanelBytes = schedule.getWeightRows() * weightLineBytes;
  rowPanels = rowBytes / kLineBytes;
  rowPanelBytes = schedule.rows * kLineBytes;
  rowsOffset = weightPanels * weightPanelBytes;
  stageBytes = rowsOffset + rowPanels * rowPanelBytes;

  scalesOffset = schedule.stages * stageBytes;
  scaleBytes = 0;
  scalePitch = kVectorBytes;
  if (pipeline.getOddScaleBytes() != 0)
    scalePitch = std::max(scalePitch, pipeline.getOddScaleWords() * kWordBytes);
  if (pipeline.isScaled())
    scaleBytes = pipeline.getGroupsPerStage() * pipeline.getScalesPerGroup() *
                 kScaleBytes;
  else if (pipeline.isPacked())
    scaleBytes = schedule.getWeightRows() * scalePitch;

  rowScalesOffset = scalesOffset + schedule.stages * scaleBytes;
  rowScalePitch = rowScaleStages = rowScaleSlots = 0;
  if (schedule.unswapped && pipeline.isScaled()) {
    int bytes = std::max(1, pipeline.getGroupsPerStage()) * kScaleBytes;
    rowScalePitch = std::max(bytes, kVectorBytes);
    rowScaleStages = rowScalePitch / bytes;
    rowScaleSlots = schedule.stages + rowScaleStages - 1;
  }

  // The padding spreads a column's rows over all banks.
  int columns = pipeline.getStagedColumns() * pipeline.getTeam();
  stagingPitch = columns ? columns * kElementBytes + kVectorBytes : 0;
  stagingOffset =
      rowScalesOffset + rowScaleSlots * schedule.rows * rowScalePitch;
  int teams = schedule.consumers / pipeline.getTeam();

  // A loader is at most a pipeline ahead of the slowest reader, even if each
  // tile is one stage, and announces at most two tiles further.
  queueLength = schedule.stages + 4;

  // More staged rows mean fewer barriers, but are not worth a stage.
  for (int rows : {32, 16, kFragmentSize}) {
    stagedRows = std::gcd(rows, schedule.rows);
    fullOffset = stagingOffset + teams * 2 * stagedRows * stagingPitch;
    emptyOffset = fullOffset + schedule.stages * kBarrierBytes;
    turnOffset = emptyOffset + schedule.stages * kBarrierBytes;
    queueOffset = turnOffset + schedule.consumers * kBarrierBytes;
    totalBytes = queueOffset + queueLength * kBarrierBytes;
    if (totalBytes <= kMaxSharedBytes)
      break;
  }
}
