//===- Preconditions.cpp - Which tile ops go with which pipelines ---------===//

#include "Preconditions.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "moe/Dialect/Hopper/IR/SharedLayout.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

static LogicalResult require(Operation *op, bool condition, const Twine &rule) {
  return condition ? success() : op->emitOpError() << "needs " << rule;
}

static LogicalResult verifyLoad(LoadWeightsOp op) {
  if (failed(moe::verifyRequiredOperands(op, 3)))
    return failure();
  PipelineType pipeline = op.getPipeline().getType();
  size_t rank = op.getCoordinates().size();
  if (rank != 3 && (rank != 5 || pipeline.getTransposed()))
    return op.emitOpError() << "has " << rank << " coordinates, but needs 3, "
                            << "or 5 for weights that are not transposed";
  return require(
      op, (pipeline.isPacked() && !pipeline.copiesScales()) == !!op.getScales(),
      "scales for packed weights whose scales are not odd, and for no others");
}

static LogicalResult verifyStore(StoreOp op) {
  PipelineType pipeline = op.getPipeline().getType();
  Schedule schedule = pipeline.getSchedule();
  AccumulatorType acc = op.getAcc().getType();
  bool fits = schedule.unswapped
                  ? acc.getRows() == schedule.rows && pipeline.getTeam() == 1 &&
                        pipeline.getStagedColumns() == kLineBytes
                  : acc.getRows() % SharedLayout(pipeline).stagedRows == 0;
  if (!fits || acc.getSubtileN() != schedule.subtileN)
    return op.emitOpError()
           << "cannot store " << acc << " through " << pipeline;

  size_t rows = acc.getWeightRowsPerThread();
  for (size_t count : {op.getChannelScales().size(), op.getBias().size()})
    if (count != 0 && count != rows)
      return op.emitOpError()
             << "has " << count << " biases or scales, but a thread has "
             << rows << " rows";
  MemRefType output = op.getOutput().getType();
  unsigned bits = output.getElementTypeBitWidth();
  bool suits =
      op.getEncoding()
          ? op.isStaged() && bits == (op.getEncoding()->isQuantized() ? 8 : 16)
          : bits == 16 || (bits == 32 && !schedule.unswapped);
  if (!suits || output.isDynamicDim(1))
    return op.emitOpError()
           << "cannot store to " << output << " through " << pipeline;
  return success();
}

/// The passes over a tile's rows are unrolled.
static LogicalResult verifyPasses(Operation *op, VectorType rows) {
  return require(op, rows.getNumElements() <= kMmaMaxRows,
                 "no more passes than a tile has rows");
}

LogicalResult hopper::verifyPreconditions(Operation *op) {
  if (!isa_and_present<HopperDialect>(op->getDialect()))
    return success();
  if (!op->getParentOfType<FunctionOpInterface>())
    return op->emitOpError() << "needs to be in a kernel";
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](PipelineOp pipeline) -> LogicalResult {
        if (llvm::Error error = verifyPipeline(pipeline.getType()))
          return op->emitOpError() << llvm::toString(std::move(error));
        return success();
      })
      .Case([](LoadWeightsOp load) { return verifyLoad(load); })
      .Case([](StoreOp store) { return verifyStore(store); })
      .Case([&](LookupRowsOp lookup) {
        return verifyPasses(op, lookup.getType());
      })
      .Case([&](GatherRowsOp gather) {
        return verifyPasses(op, gather.getRows().getType());
      })
      .Case([&](GatherLinesOp gather) {
        PipelineType pipeline = gather.getPipeline().getType();
        auto isStage = [](VectorType rows) {
          return rows.getNumElements() * kRowsPerGather == kLineElements;
        };
        return require(
            op,
            pipeline.getGathersLines() &&
                isStage(gather.getLhsRows().getType()) &&
                isStage(gather.getRhsRows().getType()),
            "a pipeline that gathers lines, and rows for 64 of them");
      })
      .Case([&](LoadOddScalesOp load) {
        return require(op,
                       load.getPipeline().getType().getOddScaleBytes() != 0 &&
                           load.getScales().getType().getRank() > 0,
                       "a pipeline with odd scales, which are no scalar");
      })
      .Case([&](LoadRowScalesOp load) {
        return require(op, load.getPipeline().getType().isScaled(),
                       "an e4m3 pipeline");
      })
      .Case([&](LoadWeightScaleOp load) {
        return require(op,
                       load.getPipeline().getType().isScaled() &&
                           load.getScales().getType().getRank() > 0,
                       "an e4m3 pipeline, and scales that are no scalar");
      })
      .Default(success());
}
