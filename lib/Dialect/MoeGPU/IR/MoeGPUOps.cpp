//===- MoeGPUOps.cpp - Effects and verifiers of the moe_gpu ops -----------===//

#include "KernelOperands.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"

using namespace mlir;
using namespace mlir::moegpu;

#define GET_OP_CLASSES
#include "moe/Dialect/MoeGPU/IR/MoeGPUOps.cpp.inc"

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

unsigned moegpu::countArguments(Value input, std::optional<moe::Gating> gating,
                                int64_t width) {
  return gating && moe::getWidth(input) == 2 * width ? 2 : 1;
}

unsigned moegpu::countArguments(ValueRange inputs,
                                std::optional<moe::Gating> gating,
                                int64_t width) {
  unsigned count = 0;
  for (Value input : inputs)
    count += countArguments(input, gating, width);
  return count;
}

bool moegpu::feedsLinalg(MapOp map) {
  SetVector<Operation *> reached;
  reached.insert(map);
  for (size_t next = 0; next < reached.size(); ++next)
    if (isa<MapOp>(reached[next]))
      reached.insert_range(reached[next]->getUsers());
  return llvm::any_of(reached, llvm::IsaPred<linalg::LinalgOp>);
}

static bool isOrdering(Operation *op) {
  return isa<OrderOp, RouteAndOrderOp>(op);
}

Operation *TogetherOp::getOrdering() {
  return *llvm::find_if(getKernelOps(), isOrdering);
}

LogicalResult TogetherOp::verifyRegions() {
  SmallVector<DestinationStyleOpInterface> ops = getKernelOps();
  if (!ops.empty() && isa<EncodeOp>(ops.back()))
    ops.pop_back();
  auto isForWarp = [](Operation *op) {
    auto rowwise = dyn_cast<RowwiseOp>(op);
    return isOrdering(op) || isa<RouteOp>(op) ||
           (rowwise && rowwise.isWarpwise());
  };
  if (llvm::count_if(ops, isOrdering) != 1 || !llvm::all_of(ops, isForWarp))
    return emitOpError() << "must hold one ordering, ops with a warp for each "
                            "token, and at most a last encoding";
  return success();
}

LogicalResult RowwiseOp::verify() {
  Builder b(getContext());
  SmallVector<Type> types = {b.getIndexType(), b.getI32Type()};
  for (ValueRange operands : {getOutputs(), getInputs()})
    for (Type type : operands.getTypes()) {
      auto shaped = dyn_cast<ShapedType>(type);
      types.push_back(
          shaped && shaped.hasRank()
              ? MemRefType::get(shaped.getShape(), shaped.getElementType())
              : type);
    }
  if (getOutputs().empty() || getBody().getArgumentTypes() != types)
    return emitOpError() << "needs an output, and a body that takes "
                         << ArrayRef(types);
  return success();
}

LogicalResult MapOp::verifyRegions() {
  return moe::verifyScalarBody(
      getBody(),
      countArguments(getInputs(), getGating(), moe::getWidth(getOutput())));
}

LogicalResult CombineOp::verifyRegions() {
  return moe::verifyScalarBody(getBody(), 1 + getInputs().size());
}

LogicalResult MatmulOp::verifyRegions() {
  unsigned arguments = getSumsPerColumn() +
                       countArguments(getInputs(), getGating(), getColumns());
  for (Region &epilogue : getEpilogues())
    if (failed(moe::verifyScalarBody(epilogue, arguments)))
      return failure();
  return success();
}

static LogicalResult verifyEncoded(Operation *op, Value output,
                                   RowEncodingAttr encoding) {
  RankedTensorType rows = encoding.getRowsType();
  if (getElementTypeOrSelf(output) == rows.getElementType() &&
      moe::getWidth(output) == rows.getDimSize(1))
    return success();
  return op->emitOpError() << "writes to " << output.getType()
                           << ", but an encoded row is " << rows.getDimSize(1)
                           << " of " << rows.getElementType();
}

LogicalResult EncodeOp::verify() {
  if (failed(verifyOperands(*this)))
    return failure();
  if (moe::getWidth(getInput()) != getEncoding().getWidth())
    return emitOpError() << "takes " << getInput().getType() << ", but encodes "
                         << getEncoding();
  return verifyEncoded(*this, getOutput(), getEncoding());
}

void MatmulOp::build(OpBuilder &b, OperationState &state, Value input,
                     Value weights, ValueRange outputs) {
  build(b, state, outputs.getTypes(), input, weights, {}, {}, {}, {}, {}, {},
        {}, {}, {}, {}, {}, {}, outputs, {}, {}, UnitAttr(), {}, {}, {},
        UnitAttr(), {}, {}, outputs.size());
}

int64_t MatmulOp::getNumExperts() {
  return getTiles() ? getWeights().getType().getDimSize(0) : 1;
}

int64_t MatmulOp::getDepth() {
  if (isa<Float8E4M3FNType>(getElementTypeOrSelf(getInput())))
    return padToLine(moe::getWidth(getWeights()) *
                     (getFormat() ? getFormat()->getPacking() : 1));
  return moe::getWidth(getInput());
}

int64_t MatmulOp::getColumns() {
  return getEncoding() ? getEncoding()->getWidth() : moe::getWidth(getOutput());
}

static LogicalResult verifyPrefetch(MatmulOp op) {
  PrefetchAttr prefetch = op.getPrefetchAttr();
  if (!prefetch && op.getHints().empty())
    return success();
  if (!prefetch || !op.getTiles() || op.getTransposed())
    return op.emitOpError() << "takes hints only with a prefetch, tiles and "
                               "weights that are not transposed";

  TypeRange hints = op.getHints().getTypes();
  auto isHint = [&](size_t index, int64_t rank) {
    auto type = cast<ShapedType>(hints[index]);
    if (type.getRank() != rank)
      return false;
    if (!prefetch.getRouting())
      return type.getShape().back() == prefetch.getTopK() &&
             type.getElementType().isSignlessInteger();
    return type.getShape().back() >= op.getNumExperts() &&
           type.getElementType().isFloat();
  };
  bool hasBias = prefetch.getRouting() && hints.size() == 2 && isHint(1, 1);
  if (prefetch.getTopK() < 1 || hints.size() != (hasBias ? 2 : 1) ||
      !isHint(0, 2))
    return op.emitOpError() << "has hints that do not suit " << prefetch;
  return success();
}

static LogicalResult verifySchedule(MatmulOp op) {
  std::optional<Schedule> schedule = op.getSchedule();
  TargetAttr target = TargetAttr::lookup(op);
  if (!schedule || !target)
    return success();
  if (schedule->stages == 0 || schedule->copiesRows)
    return op.emitOpError() << "needs a schedule with stages, and without "
                               "copy_rows, for which there is moe_gpu.copy";
  if (llvm::Error error =
          target.getGenerator().fit(op, *schedule, target).takeError())
    return op.emitOpError() << "does not suit its schedule: "
                            << llvm::toString(std::move(error));
  if (op.getEncoding() && !op.canEncode(*schedule))
    return op.emitOpError() << "has tiles too narrow to encode its result";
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
  if (getExpanded() && (!getTransposed() || getSharedWeights()))
    return emitOpError()
           << "expands only transposed weights, and no shared expert's";
  if (!(getFormat() || getExpanded()) != !getScales() ||
      (getSharedWeights() && !getFormat() != !getSharedScales()))
    return emitOpError() << "needs a format and scales, or neither";
  if (getFormat() && (!llvm::isPowerOf2_64(getFormat()->getBlockColumns()) ||
                      getFormat()->getBlockColumns() <
                          getFormat()->getTraits().getMinBlockColumns()))
    return emitOpError() << "needs a power of two for the columns of "
                         << *getFormat() << ", from "
                         << getFormat()->getTraits().getMinBlockColumns()
                         << " up";
  if (getSharedWeights() && (!getTiles() || getBias()))
    return emitOpError() << "takes a shared expert only with tiles and no bias";
  if (getEncoding() &&
      failed(verifyEncoded(*this, getOutput(), *getEncoding())))
    return failure();
  return failure(failed(verifyPrefetch(*this)) ||
                 failed(verifySchedule(*this)));
}
