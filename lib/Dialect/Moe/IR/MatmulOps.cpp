//===- MatmulOps.cpp - Dense and grouped products -------------------------===//

#include "VerifyEqual.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

/// Checks that `operand` is a `matrix` for each expert, or the one of a dense
/// product.
static LogicalResult verifyShape(MatmulOpInterface op, StringRef name,
                                 Value operand, ArrayRef<int64_t> matrix) {
  SmallVector<int64_t> shape(op.getWeights().getType().getShape().drop_back(2));
  llvm::append_range(shape, matrix);
  auto type = cast<RankedTensorType>(operand.getType());
  return verifyEqual(op, "the type of '" + name + "'", type,
                     "the type that the weights need",
                     RankedTensorType::get(shape, type.getElementType()));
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
  int64_t depth = getWidth(op.getInput()), width = getWidth(op->getResult(0));
  int64_t columns = format.getBlockColumns();
  if (op.getTransposed())
    std::swap(depth, width);
  if (!op.getScales())
    return op.emitOpError() << name << " weights need scales";
  if (size_t levels = 1 + format.hasChannelScales();
      op.getScaleLevels().size() != levels)
    return op.emitOpError()
           << "has " << op.getScaleLevels().size() << " tensors of scales, but "
           << name << " takes " << levels;
  int64_t fewest = format.getTraits().getMinBlockColumns();
  if (columns != depth && (columns < fewest || !llvm::isPowerOf2_64(columns)))
    return op.emitOpError()
           << "a block has " << columns << " columns, but must have all "
           << depth << " or a power of two from " << fewest << " up";
  if (!format.getTraits().isNative() &&
      depth % FormatAttr::kMinBlockColumns != 0)
    return op.emitOpError()
           << (op.getTransposed() ? "the result's" : "the input's")
           << " width is " << depth << ", but " << name
           << " needs a multiple of " << FormatAttr::kMinBlockColumns;

  if (Value scale = op.getInputScale()) {
    if (!format.quantizesInput() || op.getTransposed())
      return op.emitOpError() << "has an input scale, but " << name
                              << " does not quantise the input";
    if (format.getPowerOfTwo())
      return op.emitOpError() << "has a static input scale, but pow2 is for "
                                 "dynamic ones";
    if (getWidth(scale) != 1)
      return op.emitOpError()
             << "has " << getWidth(scale) << " input scales, but takes 1";
  }

  if (Value channels = op.getChannelScales();
      channels && (failed(verifyEqual<Type>(
                       op, "the channel scales' element type",
                       getElementTypeOrSelf(channels), "that of " + name,
                       Float32Type::get(op.getContext()))) ||
                   failed(verifyShape(op, "scales", channels, width))))
    return failure();

  SmallVector<int64_t> blocks = {
      llvm::divideCeilSigned(width, format.getBlockRows()),
      llvm::divideCeilSigned(depth, columns)};
  if (format.hasZeroPoints())
    blocks.push_back(2);
  Type weight = format.getStorageType();
  Type scale = format.getScaleType(getElementTypeOrSelf(op.getInput()));
  return failure(failed(verifyEqual(op, "the weights' element type",
                                    getElementTypeOrSelf(op.getWeights()),
                                    "that of " + name, weight)) ||
                 failed(verifyEqual(op, "the scales' element type",
                                    getElementTypeOrSelf(op.getScales()),
                                    "that of " + name, scale)) ||
                 failed(verifyShape(op, "scales", op.getScales(), blocks)));
}

static LogicalResult verifyProduct(MatmulOpInterface op) {
  ArrayRef<int64_t> matrix = op.getWeights().getType().getShape().take_back(2);
  FormatAttr format = op.getFormatAttr();
  int64_t width = getWidth(op->getResult(0));
  StringRef rowsName = "the weights' row count";
  StringRef columnsName = "the weights' last dimension";
  int64_t rows = matrix[0], columns = matrix[1];
  if (format && format.getPacking() > 1) {
    columns = std::min<uint64_t>(
        llvm::SaturatingMultiply<uint64_t>(format.getPacking(), columns),
        INT64_MAX);
    columnsName = "the weights' unpacked last dimension";
  }
  if (op.getTransposed()) {
    std::swap(rows, columns);
    std::swap(rowsName, columnsName);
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
// Over ranks
//===----------------------------------------------------------------------===//

static Linearity getLinearity(MatmulOpInterface op,
                              function_ref<bool(OpOperand &)> isVariable) {
  MutableArrayRef<OpOperand> operands = op->getOpOperands();
  if (llvm::none_of(operands, isVariable))
    return {};
  FormatAttr format = op.getFormatAttr();
  bool isAffine = llvm::none_of(operands.drop_front(), isVariable) &&
                  !(format && format.quantizesInput());
  bool isLinear = isAffine && !op.getBias();
  return {isLinear ? nullptr : op.getOperation(), isAffine && !isLinear,
          /*isUsed=*/true};
}

static LogicalResult verifyBias(MatmulOpInterface op, const Distribution &bias,
                                const Distribution &sums) {
  if (bias.partial != sums.partial)
    return op->emitOpError() << "adds a bias that is " << bias.describeSum()
                             << " to sums that are " << sums.describeSum();
  if (bias.columns != sums.columns)
    return op->emitOpError()
           << "the bias is split over " << Distribution::describe(bias.columns)
           << ", but the result's columns over "
           << Distribution::describe(sums.columns);
  return success();
}

static LogicalResult inferDistribution(MatmulOpInterface op, Value plan,
                                       DistributionAnalysis &analysis) {
  auto describe = Distribution::describe;
  if (failed(analysis.expectSameTokens(op)))
    return failure();
  Value weights = op.getWeights();
  Distribution result = analysis.get(op.getInput());
  Axes summed = analysis.getSplitAxes(weights, 1);
  Axes columns = analysis.getSplitAxes(weights, 2);
  if (op.getTransposed())
    std::swap(summed, columns);
  if (FormatAttr format = op.getFormatAttr();
      format && format.quantizesInput() && result.partial)
    return op->emitOpError()
           << "quantises an input that is " << result.describeSum();
  if (analysis.knows(op.getInput()) && result.columns != summed)
    return op->emitOpError()
           << "the input's columns are split over " << describe(result.columns)
           << ", but the weights' over " << describe(summed);
  Axes experts = plan ? analysis.getSplitAxes(weights, 3) : 0;
  if (analysis.knows(plan) && experts != analysis.get(plan).experts)
    return op->emitOpError()
           << "the weights' experts are split over " << describe(experts)
           << ", but the plan's over " << describe(analysis.get(plan).experts);
  if (Axes twice = result.partial & (summed | columns))
    return op->emitOpError() << "the input is partial over " << describe(twice)
                             << ", over which the weights are split too";
  if (Axes apart = summed & ~analysis.getAxesWithSameTokens(result))
    return op->emitOpError() << "sums over " << describe(apart)
                             << ", whose ranks hold different tokens";
  result.partial |= summed;
  result.columns = columns;
  if (op.getBias() &&
      failed(verifyBias(op, analysis.get(op.getBias()), result)))
    return failure();
  return analysis.set(op->getResults(), result);
}

Linearity MatmulOp::getLinearity(function_ref<bool(OpOperand &)> isVariable) {
  return ::getLinearity(*this, isVariable);
}

Linearity
ExpertMatmulOp::getLinearity(function_ref<bool(OpOperand &)> isVariable) {
  return ::getLinearity(*this, isVariable);
}

LogicalResult MatmulOp::inferDistribution(DistributionAnalysis &analysis) {
  return ::inferDistribution(*this, /*plan=*/nullptr, analysis);
}

LogicalResult
ExpertMatmulOp::inferDistribution(DistributionAnalysis &analysis) {
  return ::inferDistribution(*this, getPlan(), analysis);
}
