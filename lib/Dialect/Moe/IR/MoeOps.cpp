//===- MoeOps.cpp - Verifiers and names of the moe ops --------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/IR/RowSpace.h"

using namespace mlir;
using namespace mlir::moe;

/// The type of an optional operand, and the comma that follows it.
static ParseResult
parseTypeIfPresent(OpAsmParser &parser,
                   std::optional<OpAsmParser::UnresolvedOperand> operand,
                   Type &type) {
  return failure(operand && (parser.parseType(type) || parser.parseComma()));
}

static void printTypeIfPresent(OpAsmPrinter &printer, Operation *,
                               Value operand, Type type) {
  if (operand)
    printer << ' ' << type << ',';
}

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

LogicalResult moe::verifyRequiredOperands(Operation *op, size_t first,
                                          size_t last) {
  auto segments = op->getAttrOfType<DenseI32ArrayAttr>("operandSegmentSizes");
  for (auto [index, size] : llvm::enumerate(segments.asArrayRef()))
    if (size != 1 &&
        (index < first || index + last >= segments.asArrayRef().size()))
      return op->emitOpError() << "has " << size << " operands in segment "
                               << index << ", but needs 1";
  return success();
}

//===----------------------------------------------------------------------===//
// RouteOp and LookupOp
//===----------------------------------------------------------------------===//

LogicalResult GroupsAttr::verifyFor(Operation *op, int64_t experts,
                                    int64_t topK) const {
  if (experts % getCount() != 0)
    return op->emitOpError() << "cannot split " << experts << " experts into "
                             << getCount() << " equal groups";
  int64_t groupSize = experts / getCount();
  if (getTop() > groupSize)
    return op->emitOpError() << "scores a group by its top " << getTop()
                             << ", but a group's size is " << groupSize;
  int64_t candidates = getKeep() * groupSize;
  if (topK > candidates)
    return op->emitOpError()
           << "takes the top " << topK << ", but the kept groups hold "
           << candidates << " experts";
  return success();
}

/// Checks an operand that holds a value for each slot of each token.
static LogicalResult verifySlots(Operation *op, StringRef name, Value slots,
                                 StringRef topKName, int64_t topK) {
  return failure(slots &&
                 (failed(verifyEqual(op, "the " + name + "' width",
                                     getWidth(slots), topKName, topK)) ||
                  failed(verifyRowSpace(op, "'" + name + "'", slots,
                                        RowSpace::tokens()))));
}

LogicalResult RouteOp::verify() {
  if (failed(verifyRequiredOperands(*this, 1)))
    return failure();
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
  if (getGroups() &&
      failed(getGroups()->verifyFor(*this, getNumExperts(), topK)))
    return failure();
  if (getGiven() && (getBias() || getGroups() || getByLogits()))
    return emitOpError()
           << "is given its ids, so it takes no bias, groups or by_logits";
  if (failed(verifySlots(*this, "given ids", getGiven(), "top-k", topK)))
    return failure();
  if (getClamp() && !getRenormalize())
    return emitOpError() << "clamps a sum, but does not renormalize";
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

LogicalResult LookupOp::verify() {
  if (getIndices().getType().hasStaticShape())
    return emitOpError() << "takes an index for each token, but is given "
                         << getIndices().getType();
  return failure(
      failed(verifyEqual(*this, "the result's width", getWidth(getResult()),
                         "the table's width", getWidth(getTable()))) ||
      failed(verifyEqual(
          *this, "the result's element type", getElementTypeOrSelf(getResult()),
          "the table's element type", getElementTypeOrSelf(getTable()))));
}

//===----------------------------------------------------------------------===//
// DispatchOp, ExpertCountsOp and CombineOp
//===----------------------------------------------------------------------===//

LogicalResult DispatchOp::verify() {
  PlanType plan = getPlan().getType();
  if (failed(verifyEqual(*this, "the rows' type", getRows().getType(),
                         "the input's type", getInput().getType())) ||
      failed(verifyEqual(*this, "the ids' width", getWidth(getIds()),
                         "the plan's top-k", plan.getTopK())) ||
      failed(verifySlots(*this, "weights", getWeights(), "the plan's top-k",
                         plan.getTopK())))
    return failure();
  // The ids of surplus experts would silently contribute nothing.
  if (auto route = getIds().getDefiningOp<RouteOp>();
      route && route->getNumOperands() > 0 &&
      isRowsType(route->getOperand(0).getType()) &&
      failed(verifyEqual(*this, "the routed expert count",
                         getWidth(route->getOperand(0)),
                         "the plan's expert count", plan.getNumExperts())))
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
      failed(verifyRowSpace(*this, "'rows'", getRows(), {getPlan()})) ||
      failed(verifySlots(*this, "weights", getWeights(), "the plan's top-k",
                         getPlan().getType().getTopK())));
}

//===----------------------------------------------------------------------===//
// MatmulOp and ExpertMatmulOp
//===----------------------------------------------------------------------===//

/// Checks that `operand` is a `matrix` for each expert, or the one of a dense
/// product.
static LogicalResult verifyShape(MatmulOpInterface op, StringRef name,
                                 Value operand, ArrayRef<int64_t> matrix) {
  SmallVector<int64_t> shape(op.getWeights().getType().getShape().drop_back(2));
  llvm::append_range(shape, matrix);
  auto type = cast<RankedTensorType>(operand.getType());
  return verifyEqual(op, "the type of '" + name + "'", type,
                     "the type that the weights need", type.clone(shape));
}

static LogicalResult verifyUnquantized(MatmulOpInterface op) {
  if (op.getScales() || op.getInputScale())
    return op.emitOpError() << "has scales, but no format";
  return verifyEqual(
      op, "the input's element type", getElementTypeOrSelf(op.getInput()),
      "the weights' element type", getElementTypeOrSelf(op.getWeights()));
}

static LogicalResult verifyQuantized(MatmulOpInterface op, FormatAttr format) {
  StringRef name = stringifyEncoding(format.getEncoding());
  int64_t depth = getWidth(op.getInput()), columns = format.getBlockColumns();
  if (op.getTransposed())
    return op.emitOpError() << name << " weights cannot be transposed";
  if (!op.getScales())
    return op.emitOpError() << name << " weights need scales";
  if (columns != depth &&
      (columns < FormatAttr::kMinBlockColumns || !llvm::isPowerOf2_64(columns)))
    return op.emitOpError()
           << "a block has " << columns << " columns, but must have all "
           << depth << " or a power of two from "
           << FormatAttr::kMinBlockColumns << " up";
  if (!format.quantizesInput() && depth % FormatAttr::kMinBlockColumns != 0)
    return op.emitOpError()
           << "the input's width is " << depth << ", but " << name
           << " needs a multiple of " << FormatAttr::kMinBlockColumns;

  if (Value scale = op.getInputScale()) {
    if (!format.quantizesInput())
      return op.emitOpError() << "has an input scale, but " << name
                              << " does not quantise the input";
    if (format.getPowerOfTwo())
      return op.emitOpError() << "has a static input scale, but pow2 is for "
                                 "dynamic ones";
    if (getWidth(scale) != 1)
      return op.emitOpError()
             << "has " << getWidth(scale) << " input scales, but takes 1";
  }

  Builder b(op);
  Type weight = b.getI8Type(), scale = getElementTypeOrSelf(op.getInput());
  if (format.getEncoding() == Encoding::E4M3) {
    weight = b.getType<Float8E4M3FNType>();
    scale = b.getF32Type();
  } else if (format.getEncoding() == Encoding::E2M1) {
    scale = b.getType<Float8E8M0FNUType>();
  }
  return failure(
      failed(verifyEqual(op, "the weights' element type",
                         getElementTypeOrSelf(op.getWeights()),
                         "that of " + name, weight)) ||
      failed(verifyEqual(op, "the scales' element type",
                         getElementTypeOrSelf(op.getScales()),
                         "that of " + name, scale)) ||
      failed(verifyShape(op, "scales", op.getScales(),
                         {llvm::divideCeilSigned(getWidth(op->getResult(0)),
                                                 format.getBlockRows()),
                          llvm::divideCeilSigned(depth, columns)})));
}

static LogicalResult verifyProduct(MatmulOpInterface op) {
  ArrayRef<int64_t> matrix = op.getWeights().getType().getShape().take_back(2);
  FormatAttr format = op.getFormatAttr();
  int64_t width = getWidth(op->getResult(0));
  StringRef rowsName = "the weights' row count";
  StringRef columnsName = "the weights' last dimension";
  int64_t rows = matrix[0], columns = matrix[1];
  if (op.getTransposed()) {
    std::swap(rows, columns);
    std::swap(rowsName, columnsName);
  } else if (format && format.getPacking() > 1) {
    columns = std::min<uint64_t>(2 * static_cast<uint64_t>(columns), INT64_MAX);
    columnsName = "twice the weights' last dimension";
  }
  return failure(
      failed(verifyEqual(op, "the input's width", getWidth(op.getInput()),
                         columnsName, columns)) ||
      failed(verifyEqual(op, "the result's width", width, rowsName, rows)) ||
      failed(format ? verifyQuantized(op, format) : verifyUnquantized(op)) ||
      (op.getBias() && failed(verifyShape(op, "bias", op.getBias(), width))));
}

LogicalResult MatmulOp::verify() {
  return failure(failed(verifyRequiredOperands(*this, 2)) ||
                 failed(verifyProduct(*this)));
}

LogicalResult ExpertMatmulOp::verify() {
  return failure(
      failed(verifyRequiredOperands(*this, 3)) ||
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
  uint64_t width = getWidth(getResult());
  return verifyEqual<uint64_t>(*this, "the input's width", getWidth(getInput()),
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

LogicalResult YieldOp::verify() {
  Operation *parent = (*this)->getParentOp();
  if (!parent->hasTrait<HasScalarBody>())
    return emitOpError() << "ends an elementwise body, not a region of '"
                         << parent->getName() << "'";
  return success();
}
