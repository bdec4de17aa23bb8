//===- MoeGPUOps.cpp - Effects and verifiers of the moe_gpu ops -----------===//

#include "KernelOperands.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "moe/Dialect/MoeGPU/IR/SharedLayout.h"

using namespace mlir;
using namespace mlir::moegpu;

static ParseResult parseSizes(OpAsmParser &parser, DenseI64ArrayAttr &sizes) {
  return parseDimensionList(parser, sizes);
}

static void printSizes(OpAsmPrinter &printer, Operation *op,
                       ArrayRef<int64_t> sizes) {
  printDimensionList(printer, op, sizes);
}

#define GET_OP_CLASSES
#include "moe/Dialect/MoeGPU/IR/MoeGPUOps.cpp.inc"

//===----------------------------------------------------------------------===//
// Kernel ops
//===----------------------------------------------------------------------===//

void moegpu::getKernelEffects(Operation *op, Effects &effects) {
  auto kernel = cast<DestinationStyleOpInterface>(op);
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isa<MemRefType>(operand.get().getType()))
      continue;
    if (kernel.isDpsInit(&operand))
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
    else
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  }
}

LogicalResult MapOp::verifyRegions() {
  return moe::verifyScalarBody(getBody(),
                               getInputs().size() * (getGating() ? 2 : 1));
}

LogicalResult CombineOp::verifyRegions() {
  return moe::verifyScalarBody(getBody(), 1 + getInputs().size());
}

LogicalResult MatmulOp::verifyRegions() {
  return moe::verifyScalarBody(getBody(), getGating() ? 2 : 1);
}

static LogicalResult verifyQuantized(Operation *op, Value output,
                                     QuantizationAttr quantization) {
  if (isa<Float8E4M3FNType>(getElementTypeOrSelf(output)) &&
      moe::getWidth(output) == quantization.getRowBytes())
    return success();
  return op->emitOpError() << "writes to " << output.getType()
                           << ", but a quantised row is "
                           << quantization.getRowBytes() << " of f8E4M3FN";
}

LogicalResult QuantizeOp::verify() {
  if (failed(verifyOperands(*this)))
    return failure();
  if (moe::getWidth(getInput()) != getQuantization().getWidth())
    return emitOpError() << "takes " << getInput().getType()
                         << ", but quantises " << getQuantization();
  return verifyQuantized(*this, getOutput(), getQuantization());
}

void MatmulOp::build(OpBuilder &b, OperationState &state, Value input,
                     Value weights, Value output) {
  build(b, state, output.getType(), input, weights, {}, {}, {}, {}, {}, {}, {},
        {}, output, {}, {}, UnitAttr(), {}, {}, UnitAttr(), {}, {});
}

int64_t MatmulOp::getNumExperts() {
  return getTiles() ? getWeights().getType().getDimSize(0) : 1;
}

int64_t MatmulOp::getDepth() {
  if (isa<Float8E4M3FNType>(getElementTypeOrSelf(getInput())))
    return padToLine(moe::getWidth(getWeights()));
  return moe::getWidth(getInput());
}

int64_t MatmulOp::getColumns() {
  return getQuantization() ? getQuantization()->getWidth()
                           : moe::getWidth(getOutput());
}

static LogicalResult verifyForecast(MatmulOp op) {
  ForecastAttr forecast = op.getForecastAttr();
  if (!forecast && op.getClues().empty())
    return success();
  if (!forecast || !op.getTiles() || op.getTransposed())
    return op.emitOpError() << "takes clues only with a forecast, tiles and "
                               "weights that are not transposed";

  TypeRange clues = op.getClues().getTypes();
  auto isClue = [&](size_t index, int64_t rank) {
    auto type = cast<ShapedType>(clues[index]);
    if (type.getRank() != rank)
      return false;
    if (!forecast.getRouting())
      return type.getShape().back() == forecast.getTopK() &&
             type.getElementType().isSignlessInteger();
    return type.getShape().back() == op.getNumExperts() &&
           type.getElementType().isFloat();
  };
  bool hasBias = forecast.getRouting() && clues.size() == 2 && isClue(1, 1);
  if (forecast.getTopK() < 1 || clues.size() != (hasBias ? 2 : 1) ||
      !isClue(0, 2))
    return op.emitOpError() << "has clues that do not suit " << forecast;
  return success();
}

LogicalResult MatmulOp::verify() {
  if (failed(verifyOperands(*this)))
    return failure();
  for (Value operand : {getInput(), getWeights()}) {
    int bits = getElementTypeOrSelf(operand).getIntOrFloatBitWidth();
    if (int unit = kVectorBytes * 8 / bits; moe::getWidth(operand) % unit != 0)
      return emitOpError() << (operand == getInput() ? "the input's"
                                                     : "the weights'")
                           << " width is " << moe::getWidth(operand)
                           << ", but must be a multiple of " << unit;
  }
  if (getGating() && getColumns() % kFragmentSize != 0)
    return emitOpError() << "the gated width is " << getColumns()
                         << ", but must be a multiple of " << kFragmentSize;
  if (getTransposed() && (getGating() || getFormat()))
    return emitOpError() << "cannot gate or unpack transposed weights";
  if (!getFormat() != !getScales() ||
      (getSharedWeights() && !getFormat() != !getSharedScales()))
    return emitOpError() << "needs a format and scales, or neither";
  if (getFormat() &&
      (!llvm::isPowerOf2_64(getFormat()->getBlockColumns()) ||
       getFormat()->getBlockColumns() < moe::FormatAttr::kMinBlockColumns))
    return emitOpError() << "needs a power of two for the columns of "
                         << *getFormat() << ", from "
                         << moe::FormatAttr::kMinBlockColumns << " up";
  if (getSharedWeights() && (!getTiles() || getBias()))
    return emitOpError() << "takes a shared expert only with tiles and no bias";
  if (getQuantization() &&
      failed(verifyQuantized(*this, getOutput(), *getQuantization())))
    return failure();
  if (failed(verifyForecast(*this)))
    return failure();

  ScheduleAttr schedule = getScheduleAttr();
  if (!schedule)
    return success();
  if (getBias() && schedule.getUpright())
    return emitOpError() << "has a bias, which upright tiles cannot add";
  if (getSources() && schedule.getTwin())
    return emitOpError()
           << "gathers its rows, so cannot share them with a twin";
  if (failed(verifySchedule(getRingType(*this, schedule),
                            [&] { return emitOpError(); })))
    return failure();
  if (getQuantization() && !canQuantize(*this, schedule))
    return emitOpError() << "has tiles too narrow to quantise its result";
  return success();
}

//===----------------------------------------------------------------------===//
// Tile ops
//===----------------------------------------------------------------------===//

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
  size_t most = getRing().getType().getGathers() ? 1 : kWarpsPerGroup;
  if (getLoaders().empty() || getLoaders().size() > most)
    return emitOpError() << "has " << getLoaders().size()
                         << " loaders, but its ring takes from 1 to " << most;
  TypeRange arguments = getConsumer().getArgumentTypes();
  if (arguments.size() != 1 || !arguments[0].isSignlessInteger(32))
    return emitOpError() << "the consumer must take its number, as one i32";
  return success();
}

/// Checks that an mma of some kind suits its ring.
template <typename OpT>
static LogicalResult verifyMma(OpT op) {
  RingType ring = op.getRing().getType();
  ScheduleAttr schedule = ring.getSchedule();
  AccumulatorType acc = op.getAcc().getType();
  if (acc.getSlab() != schedule.getSlab() || acc.getRows() < 1 ||
      acc.getRows() > schedule.getRows() || acc.getRows() % kFragmentSize != 0)
    return op.emitOpError() << acc << " does not fit " << schedule;
  if (ring.isScaled() != std::is_same_v<OpT, ScaledMmaOp> ||
      ring.isPacked() != std::is_same_v<OpT, PackedMmaOp>)
    return op.emitOpError() << "cannot multiply the weights of " << ring;
  return success();
}

LogicalResult MmaOp::verify() { return verifyMma(*this); }

LogicalResult PackedMmaOp::verify() {
  size_t rows = getRing().getType().getOddScaleBytes() != 0 ? 2 : 0;
  if (getScaleRows().size() != rows)
    return emitOpError() << "has " << getScaleRows().size()
                         << " rows of scales, but its ring takes " << rows;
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
  if (from.getSlab() != to.getSlab() || from.getRows() > to.getRows())
    return emitOpError() << "cannot widen " << from << " to " << to;
  return success();
}

LogicalResult StoreOp::verifyRegions() {
  if (failed(moe::verifyRequiredOperands(*this, 6)))
    return failure();
  return moe::verifyScalarBody(getBody(), isGated() ? 2 : 1);
}
