//===- HopperOps.cpp - Verifiers of the tile ops --------------------------===//

#include "mlir/IR/Builders.h"
#include "moe/Dialect/Hopper/IR/Hopper.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

static ParseResult parseSizes(OpAsmParser &parser, DenseI64ArrayAttr &sizes) {
  return parseDimensionList(parser, sizes);
}

static void printSizes(OpAsmPrinter &printer, Operation *op,
                       ArrayRef<int64_t> sizes) {
  printDimensionList(printer, op, sizes);
}

#define GET_OP_CLASSES
#include "moe/Dialect/Hopper/IR/HopperOps.cpp.inc"

LogicalResult TensorMapOp::verify() {
  size_t rank = getSizes().size();
  if (rank < 2 || rank > 5 || getStrides().size() != rank ||
      getBox().size() != rank)
    return emitOpError() << "has " << rank << " sizes, " << getStrides().size()
                         << " strides and a box of rank " << getBox().size()
                         << ", but needs one rank from 2 to 5";
  MemRefType source = getSource().getType();
  if (source.getRank() == 0 || !source.getElementType().isIntOrFloat())
    return emitOpError() << "describes " << source << ", not rows of numbers";
  int64_t bits = source.getElementTypeBitWidth();
  int64_t line = getBox().back() * bits / 8;
  if ((bits != 8 && bits != 16) || line < kVectorBytes ||
      kLineBytes % line != 0)
    return emitOpError()
           << "copies lines of " << getBox().back() << " x " << bits
           << " bits, not 16, 32, 64 or 128 bytes of 8 or 16 bits";
  return success();
}

LogicalResult RolesOp::verify() {
  size_t most = getPipeline().getType().getGathers() ? 1 : kWarpsPerGroup;
  if (getLoaders().empty() || getLoaders().size() > most)
    return emitOpError() << "has " << getLoaders().size()
                         << " loaders, but its pipeline takes from 1 to "
                         << most;
  TypeRange arguments = getConsumer().getArgumentTypes();
  if (arguments.size() != 1 || !arguments[0].isSignlessInteger(32))
    return emitOpError() << "the consumer must take its number, as one i32";
  return success();
}

/// Checks that an mma of some kind suits its pipeline.
template <typename OpT>
static LogicalResult verifyMma(OpT op) {
  PipelineType pipeline = op.getPipeline().getType();
  Schedule schedule = pipeline.getSchedule();
  auto acc = cast<AccumulatorType>(op.getAcc().getType());
  if (acc.getSubtileN() != schedule.subtileN || acc.getRows() < 1 ||
      acc.getRows() > schedule.rows || acc.getRows() % kFragmentSize != 0)
    return op.emitOpError() << acc << " does not fit " << pipeline;
  if (pipeline.isScaled() != std::is_same_v<OpT, ScaledMmaOp> ||
      pipeline.isPacked() != std::is_same_v<OpT, PackedMmaOp>)
    return op.emitOpError() << "cannot multiply the weights of " << pipeline;
  return success();
}

LogicalResult MmaOp::verify() { return verifyMma(*this); }

LogicalResult PackedMmaOp::verify() {
  size_t rows = getPipeline().getType().getOddScaleBytes() != 0 ? 2 : 0;
  if (getScaleRows().size() != rows)
    return emitOpError() << "has " << getScaleRows().size()
                         << " rows of scales, but its pipeline takes " << rows;
  uint32_t most = getPipeline().getType().getSchedule().depth;
  if (getDepth() == 0 || getDepth() > most || getDepth() % kLineElements != 0)
    return emitOpError() << "needs a depth of up to " << most
                         << ", in steps of " << kLineElements;
  return verifyMma(*this);
}

LogicalResult ScaledMmaOp::verify() {
  if (failed(verifyMma(*this)))
    return failure();
  if (getAcc().getType().getRows() % kMinTileRows != 0)
    return emitOpError() << "needs rows in steps of " << kMinTileRows;
  return success();
}

LogicalResult WidenOp::verify() {
  AccumulatorType from = getAcc().getType(), to = getType();
  if (from.getSubtileN() != to.getSubtileN() || from.getRows() > to.getRows())
    return emitOpError() << "cannot widen " << from << " to " << to;
  return success();
}

int64_t StoreOp::getColumns() {
  return getEncoding() ? getEncoding()->getWidth() : moe::getWidth(getOutput());
}

bool StoreOp::isStaged() {
  return getPipeline().getType().getStagedColumns() != 0 &&
         !getOutput().getType().getElementType().isF32();
}

LogicalResult StoreOp::verifyRegions() {
  if (failed(moe::verifyRequiredOperands(*this, 6)))
    return failure();
  return moe::verifyScalarBody(
      getEpilogue(),
      (isGated() ? 2 : 1) +
          countArguments(getInputs(), getGating(), getColumns()));
}
