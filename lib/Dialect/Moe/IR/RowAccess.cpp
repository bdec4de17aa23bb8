//===- RowAccess.cpp - Which rows an upstream op reads --------------------===//

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moe;

static RowAccess ownIf(bool condition) {
  return condition ? RowAccess::Own : RowAccess::Mixed;
}

/// A body may take elements of its own row, whose index passes `isRow`.
static RowAccess visitBody(Region &body, function_ref<bool(Value)> isRow) {
  RowAccess access = RowAccess::Own;
  body.walk([&](Operation *op) {
    auto extract = dyn_cast<tensor::ExtractOp>(op);
    bool takesOwnRow = extract && hasRows(extract.getTensor()) &&
                       isRow(extract.getIndices().front());
    for (Value operand : op->getOperands().drop_front(takesOwnRow ? 2 : 0)) {
      if (hasDynamicRows(operand))
        access = RowAccess::Mixed;
      else if (isRow(operand))
        access = std::max(access, RowAccess::Positioned);
    }
  });
  return access;
}

static RowAccess visitLinalg(linalg::LinalgOp op) {
  auto rows = dyn_cast<AffineDimExpr>(
      op.getIndexingMapMatchingResult(op->getOpResult(0)).getResult(0));
  if (!rows || !linalg::isParallelIterator(
                   op.getIteratorTypesArray()[rows.getPosition()]))
    return RowAccess::Mixed;
  RowAccess access = visitBody(op->getRegion(0), [&](Value value) {
    auto index = value.getDefiningOp<linalg::IndexOp>();
    return index && index.getDim() == rows.getPosition();
  });
  for (OpOperand &operand : op->getOpOperands()) {
    AffineMap indices = op.getMatchingIndexingMap(&operand);
    if (hasDynamicRows(operand.get())) {
      if (!hasRows(operand.get()) || indices.getResult(0) != rows)
        return RowAccess::Mixed;
      indices = indices.dropResult(0);
    }
    if (indices.isFunctionOfDim(rows.getPosition()))
      access = std::max(access, RowAccess::Positioned);
  }
  return access;
}

static bool startsAtFirstRow(OffsetSizeAndStrideOpInterface slice) {
  return isZeroInteger(slice.getMixedOffsets().front()) &&
         isOneInteger(slice.getMixedStrides().front()) &&
         slice.isDynamicSize(0);
}

static int64_t getRowSize(Value rows) {
  return ShapedType::getNumElements(
      cast<ShapedType>(rows.getType()).getShape().drop_front());
}

RowAccess moe::getRowAccess(Operation *op) {
  using namespace tensor;
  if (op->getNumResults() == 0 || !llvm::all_of(op->getResults(), hasRows))
    return RowAccess::Mixed;
  auto visitGenerator = [](Region &body) {
    return visitBody(body,
                     [&](Value value) { return value == body.getArgument(0); });
  };
  return TypeSwitch<Operation *, RowAccess>(op)
      .Case([](linalg::LinalgOp op) { return visitLinalg(op); })
      .Case([](linalg::SoftmaxOp op) {
        return ownIf(op.getDimension() != 0 && hasRows(op.getInput()));
      })
      .Case([](SplatOp) { return RowAccess::Own; })
      .Case([](CastOp op) { return ownIf(hasRows(op.getSource())); })
      .Case<CollapseShapeOp, ExpandShapeOp>([](auto op) {
        return ownIf(hasRows(op.getSrc()) &&
                     getRowSize(op.getSrc()) == getRowSize(op.getResult()));
      })
      .Case([](ConcatOp op) {
        return ownIf(op.getDim() != 0 && llvm::all_of(op.getInputs(), hasRows));
      })
      .Case<ExtractSliceOp, InsertSliceOp>([](auto op) {
        return ownIf(hasRows(op.getSource()) && startsAtFirstRow(op));
      })
      .Case([&](GenerateOp op) { return visitGenerator(op.getBody()); })
      .Case([&](PadOp op) {
        bool padsColumns = hasRows(op.getSource()) &&
                           isZeroInteger(op.getMixedLowPad().front()) &&
                           isZeroInteger(op.getMixedHighPad().front());
        return padsColumns ? visitGenerator(op.getRegion()) : RowAccess::Mixed;
      })
      .Default(RowAccess::Mixed);
}
