//===- Preconditions.cpp - Which tile ops go with which rings -------------===//

#include "Preconditions.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "moe/Dialect/MoeGPU/IR/SharedLayout.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moegpu;

static LogicalResult require(Operation *op, bool condition, const Twine &rule) {
  return condition ? success() : op->emitOpError() << "needs " << rule;
}

static LogicalResult verifyLoad(LoadWeightsOp op) {
  if (failed(moe::verifyRequiredOperands(op, 3)))
    return failure();
  RingType ring = op.getRing().getType();
  size_t rank = op.getCoordinates().size();
  if (rank != 3 && (rank != 5 || ring.getTransposed()))
    return op.emitOpError() << "has " << rank << " coordinates, but needs 3, "
                            << "or 5 for weights that are not transposed";
  return require(
      op, (ring.isPacked() && !ring.copiesScales()) == !!op.getScales(),
      "scales for 4-bit weights whose scales are not odd, and for no others");
}

static LogicalResult verifyStore(StoreOp op) {
  RingType ring = op.getRing().getType();
  ScheduleAttr schedule = ring.getSchedule();
  AccumulatorType acc = op.getAcc().getType();
  bool fits = schedule.getUpright()
                  ? acc.getRows() == schedule.getRows() &&
                        ring.getTeam() == 1 &&
                        ring.getStagedColumns() == kLineBytes
                  : acc.getRows() % SharedLayout(ring).stagedRows == 0;
  if (!fits || acc.getSlab() != schedule.getSlab())
    return op.emitOpError() << "cannot store " << acc << " through " << ring;

  size_t rows = acc.getWeightRowsPerThread();
  if (!op.getBias().empty() && op.getBias().size() != rows)
    return op.emitOpError() << "has " << op.getBias().size()
                            << " biases, but a thread has " << rows << " rows";
  MemRefType output = op.getOutput().getType();
  bool isStaged = ring.getStagedColumns() != 0;
  unsigned bits = output.getElementTypeBitWidth();
  bool suits = op.getQuantization() ? isStaged && bits == 8
                                    : bits == 16 || (bits == 32 && !isStaged);
  if (!suits || output.isDynamicDim(1))
    return op.emitOpError()
           << "cannot store to " << output << " through " << ring;
  return success();
}

/// The passes over a tile's rows are unrolled.
static LogicalResult verifyPasses(Operation *op, VectorType rows) {
  return require(op, rows.getNumElements() <= kMmaMaxRows,
                 "no more passes than a tile has rows");
}

LogicalResult moegpu::verifyPreconditions(Operation *op) {
  if (!isa_and_present<MoeGPUDialect>(op->getDialect()))
    return success();
  if (!op->getParentOfType<FunctionOpInterface>())
    return op->emitOpError() << "needs to be in a kernel";
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([](RingOp ring) {
        return verifySchedule(ring.getType(),
                              [&] { return ring.emitOpError(); });
      })
      .Case([](LoadWeightsOp load) { return verifyLoad(load); })
      .Case([](StoreOp store) { return verifyStore(store); })
      .Case([&](LookupRowsOp lookup) {
        return verifyPasses(op, lookup.getType());
      })
      .Case([&](GatherRowsOp gather) {
        return verifyPasses(op, gather.getRows().getType());
      })
      .Case([&](LoadOddScalesOp load) {
        return require(op,
                       load.getRing().getType().getOddScaleBytes() != 0 &&
                           load.getScales().getType().getRank() > 0,
                       "a ring with odd scales, which are no scalar");
      })
      .Case([&](LoadRowScalesOp load) {
        return require(op, load.getRing().getType().isScaled(), "an e4m3 ring");
      })
      .Case([&](LoadWeightScaleOp load) {
        return require(op,
                       load.getRing().getType().isScaled() &&
                           load.getScales().getType().getRank() > 0,
                       "an e4m3 ring, and scales that are no scalar");
      })
      .Default(success());
}
