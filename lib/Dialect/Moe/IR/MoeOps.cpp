//===- MoeOps.cpp - Verifiers and names of the moe ops --------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/IR/RowSpace.h"

using namespace mlir;
using namespace mlir::moe;

#define GET_OP_CLASSES
#include "moe/Dialect/Moe/IR/MoeOps.cpp.inc"

/// Emits "<lhs> is <a>, but <rhs> is <b>" unless the two values agree.
template <typename T>
static LogicalResult verifyEqual(Operation *op, const Twine &lhsName, T lhs,
                                 const Twine &rhsName, T rhs) {
  if (lhs == rhs)
    return success();
  return op->emitOpError() << lhsName << " is " << lhs << ", but " << rhsName
                           << " is " << rhs;
}

//===----------------------------------------------------------------------===//
// RouteOp
//===----------------------------------------------------------------------===//

static LogicalResult verifyGroups(RouteOp op, GroupsAttr groups) {
  if (op.getNumExperts() % groups.getCount() != 0)
    return op.emitOpError()
           << "cannot split " << op.getNumExperts() << " experts into "
           << groups.getCount() << " equal groups";
  int64_t groupSize = op.getNumExperts() / groups.getCount();
  if (groups.getTop() > groupSize)
    return op.emitOpError() << "scores a group by its top " << groups.getTop()
                            << ", but a group's size is " << groupSize;
  int64_t candidates = groups.getKeep() * groupSize;
  if (op.getTopKAttr().getInt() > candidates)
    return op.emitOpError()
           << "takes the top " << op.getTopK() << ", but the kept groups hold "
           << candidates << " experts";
  return success();
}

LogicalResult RouteOp::verify() {
  int64_t topK = getTopKAttr().getInt();
  if (topK < 1 || topK > getNumExperts())
    return emitOpError() << "cannot take the top " << topK << " of "
                         << getNumExperts() << " experts";
  if (failed(verifyEqual(*this, "the ids' width", getWidth(getIds()), "top-k",
                         topK)) ||
      failed(verifyEqual(*this, "the weights' width", getWidth(getWeights()),
                         "top-k", topK)))
    return failure();
  if (getBias() &&
      failed(verifyEqual(*this, "the bias's length", getWidth(getBias()),
                         "the logits' width", getNumExperts())))
    return failure();
  if (getGroups() && failed(verifyGroups(*this, getGroupsAttr())))
    return failure();
  if (std::optional<APFloat> epsilon = getRenormalize();
      epsilon && (epsilon->isNegative() || !epsilon->isFinite()))
    return emitOpError() << "epsilon must be finite and at least 0, but is "
                         << epsilon->convertToFloat();
  return verifyRowSpace(*this, "'logits'", getLogits(), RowSpace::tokens());
}

void RouteOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getIds(), "ids");
  setName(getWeights(), "weights");
}

//===----------------------------------------------------------------------===//
// DispatchOp, ExpertCountsOp and CombineOp
//===----------------------------------------------------------------------===//

LogicalResult DispatchOp::verify() {
  PlanType plan = getPlan().getType();
  if (failed(verifyEqual(*this, "the rows' type", getRows().getType(),
                         "the input's type", getInput().getType())) ||
      failed(verifyEqual(*this, "the ids' width", getWidth(getIds()),
                         "the plan's top-k", plan.getTopK())))
    return failure();
  // The ids of surplus experts would silently contribute nothing.
  if (auto route = getIds().getDefiningOp<RouteOp>();
      route && route->getNumOperands() > 0 &&
      isRowsType(route->getOperand(0).getType()) &&
      failed(verifyEqual(*this, "the routed expert count",
                         route.getNumExperts(), "the plan's expert count",
                         plan.getNumExperts())))
    return failure();
  return success(
      succeeded(
          verifyRowSpace(*this, "'input'", getInput(), RowSpace::tokens())) &&
      succeeded(verifyRowSpace(*this, "'ids'", getIds(), RowSpace::tokens())));
}

void DispatchOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getRows(), "rows");
  setName(getPlan(), "plan");
}

LogicalResult ExpertCountsOp::verify() {
  auto expected = RankedTensorType::get({getPlan().getType().getNumExperts()},
                                        getElementTypeOrSelf(getCounts()));
  return verifyEqual<Type>(*this, "the result's type", getCounts().getType(),
                           "one count for each expert", expected);
}

void ExpertCountsOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getCounts(), "counts");
}

LogicalResult CombineOp::verify() {
  if (!getScale().isFinite())
    return emitOpError() << "the scale must be finite, but is "
                         << getScale().convertToFloat();
  return failure(
      failed(verifyEqual(*this, "the result's width", getWidth(getResult()),
                         "the rows' width", getWidth(getRows()))) ||
      failed(verifyEqual(*this, "the weights' width", getWidth(getWeights()),
                         "the plan's top-k", getPlan().getType().getTopK())) ||
      failed(verifyRowSpace(*this, "'rows'", getRows(), {getPlan()})) ||
      failed(verifyRowSpace(*this, "'weights'", getWeights(),
                            RowSpace::tokens())));
}

//===----------------------------------------------------------------------===//
// MatmulOp and ExpertMatmulOp
//===----------------------------------------------------------------------===//

template <typename OpT>
static LogicalResult verifyProduct(OpT op) {
  ArrayRef<int64_t> matrix = op.getWeights().getType().getShape().take_back(2);
  return failure(
      failed(verifyEqual(op, "the input's width", getWidth(op.getInput()),
                         "the weights' last dimension", matrix[1])) ||
      failed(verifyEqual(op, "the result's width", getWidth(op.getResult()),
                         "the weights' row count", matrix[0])) ||
      failed(verifyEqual(
          op, "the input's element type", getElementTypeOrSelf(op.getInput()),
          "the weights' element type", getElementTypeOrSelf(op.getWeights()))));
}

LogicalResult MatmulOp::verify() { return verifyProduct(*this); }

LogicalResult ExpertMatmulOp::verify() {
  return failure(
      failed(verifyProduct(*this)) ||
      failed(verifyEqual(*this, "the weights' expert count",
                         getWeights().getType().getDimSize(0),
                         "the plan's expert count",
                         getPlan().getType().getNumExperts())) ||
      failed(verifyRowSpace(*this, "'input'", getInput(), {getPlan()})));
}

//===----------------------------------------------------------------------===//
// ActivationOp and ElementwiseOp
//===----------------------------------------------------------------------===//

LogicalResult moe::verifyScalarBody(Region &body, unsigned numArguments) {
  Operation *owner = body.getParentOp();
  Block &block = body.front();
  if (failed(verifyEqual(owner, "the body's argument count",
                         block.getNumArguments(),
                         "the number of values it maps", numArguments)))
    return failure();
  for (BlockArgument argument : block.getArguments())
    if (!argument.getType().isF32())
      return owner->emitOpError()
             << "body argument " << argument.getArgNumber() << " is "
             << argument.getType() << ", but bodies compute in 'f32'";
  if (!isa<YieldOp>(block.back()))
    return owner->emitOpError()
           << "the body ends with " << block.back().getName()
           << ", but must end with moe.yield";
  for (Operation &op : block.without_terminator()) {
    if (!isa_and_present<arith::ArithDialect, math::MathDialect>(
            op.getDialect()))
      return op.emitOpError()
             << "is not allowed in the body of " << owner->getName()
             << ": only arith and math are";
    for (Type type : op.getResultTypes())
      if (!type.isIntOrFloat())
        return op.emitOpError()
               << "gives " << type << ", but the body of " << owner->getName()
               << " holds only integers and floats";
  }
  return success();
}

LogicalResult ActivationOp::verify() {
  int64_t width = getWidth(getResult());
  return verifyEqual(*this, "the input's width", getWidth(getInput()),
                     getGating() ? "twice the result's width"
                                 : "the result's width",
                     getGating() ? 2 * width : width);
}

LogicalResult ActivationOp::verifyRegions() {
  return verifyScalarBody(getBody(), getGating() ? 2 : 1);
}

void ActivationOp::getAsmBlockArgumentNames(Region &body,
                                            OpAsmSetValueNameFn setName) {
  if (body.getNumArguments() == 2) {
    setName(body.getArgument(0), "gate");
    setName(body.getArgument(1), "up");
  } else if (body.getNumArguments() == 1) {
    setName(body.getArgument(0), "in");
  }
}

Value ElementwiseOp::getFirstRowsInput() {
  for (Value input : getInputs())
    if (isRowsType(input.getType()))
      return input;
  return nullptr;
}

LogicalResult ElementwiseOp::verify() {
  if (!getFirstRowsInput())
    return emitOpError() << "needs an input that has rows";
  std::optional<RowSpace> space = getRowSpace(getFirstRowsInput());
  for (auto [index, input] : llvm::enumerate(getInputs())) {
    std::string name = "input " + std::to_string(index);
    bool hasRows = isRowsType(input.getType());
    bool isColumn = hasRows && getWidth(input) == 1;
    if (!isColumn &&
        failed(verifyEqual(*this, "the width of " + name, getWidth(input),
                           "the result's width", getWidth(getResult()))))
      return failure();
    if (hasRows && space && failed(verifyRowSpace(*this, name, input, *space)))
      return failure();
  }
  return success();
}

LogicalResult ElementwiseOp::verifyRegions() {
  return verifyScalarBody(getBody(), getInputs().size());
}

void ElementwiseOp::getAsmBlockArgumentNames(Region &body,
                                             OpAsmSetValueNameFn setName) {
  for (BlockArgument argument : body.getArguments())
    setName(argument, "in");
}
