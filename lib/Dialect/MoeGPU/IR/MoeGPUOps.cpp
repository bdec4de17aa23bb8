//===- MoeGPUOps.cpp - Effects and verifiers of the moe_gpu ops -----------===//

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

LogicalResult MatmulOp::verify() {
  if (int64_t width = moe::getWidth(getInput()); width % kVectorElements != 0)
    return emitOpError() << "the input's width is " << width
                         << ", but must be a multiple of " << kVectorElements;
  if (int64_t width = moe::getWidth(getOutput());
      getGating() && width % kFragmentSize != 0)
    return emitOpError() << "the gated width is " << width
                         << ", but must be a multiple of " << kFragmentSize;
  ScheduleAttr schedule = getScheduleAttr();
  if (!schedule)
    return success();
  if (getSources() && schedule.getTwin())
    return emitOpError()
           << "gathers its rows, so cannot share them with a twin";
  if (int bytes = SharedLayout(getRingType(*this, schedule)).totalBytes;
      bytes > kMaxSharedBytes)
    return emitOpError() << "the schedule takes " << bytes
                         << " bytes of shared memory, but a block has "
                         << kMaxSharedBytes;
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

LogicalResult MmaOp::verify() {
  ScheduleAttr schedule = getRing().getType().getSchedule();
  AccumulatorType acc = getAcc().getType();
  if (acc.getSlab() != schedule.getSlab() || acc.getRows() < 1 ||
      acc.getRows() > schedule.getRows() || acc.getRows() % kFragmentSize != 0)
    return emitOpError() << acc << " does not fit " << schedule;
  return success();
}

LogicalResult WidenOp::verify() {
  AccumulatorType from = getAcc().getType(), to = getType();
  if (from.getSlab() != to.getSlab() || from.getRows() > to.getRows())
    return emitOpError() << "cannot widen " << from << " to " << to;
  return success();
}

LogicalResult StoreOp::verifyRegions() {
  return moe::verifyScalarBody(getBody(), isGated() ? 2 : 1);
}
