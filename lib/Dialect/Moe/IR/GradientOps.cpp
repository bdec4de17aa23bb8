//===- GradientOps.cpp - Operations that a backward pass needs ------------===//

#include "VerifyEqual.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

LogicalResult OuterProductOp::verify() {
  SmallVector<int64_t> shape = {getWidth(getLhs()), getWidth(getRhs())};
  if (getPlan() && getType().getRank() == 3)
    shape.insert(shape.begin(), getPlan().getType().getNumExperts());
  return failure(
      failed(verifyEqual<Type>(*this, "the result's type", getType(),
                               "the one that the operands give",
                               getType().clone(shape))) ||
      failed(verifyEqual(*this, "the element type of 'lhs'",
                         getElementTypeOrSelf(getLhs()), "that of 'rhs'",
                         getElementTypeOrSelf(getRhs()))) ||
      failed(verifyRowSpace(*this, "'lhs'", getLhs(), {getPlan()})) ||
      failed(verifyRowSpace(*this, "'rhs'", getRhs(), {getPlan()})));
}

/// Checks that `tokens` has a part for each slot, of the shape `part`, and that
/// `rows` has one such part in each row.
template <typename OpT>
static LogicalResult verifySlots(OpT op, Value tokens, Value rows,
                                 ArrayRef<int64_t> part) {
  auto type = cast<RankedTensorType>(tokens.getType());
  SmallVector<int64_t> shape = {ShapedType::kDynamic,
                                op.getPlan().getType().getTopK()};
  llvm::append_range(shape, part);
  RowSpace space =
      op.getInput() == rows ? RowSpace{op.getPlan()} : RowSpace::tokens();
  return failure(
      failed(verifyEqual<Type>(op, "the slots' type", type,
                               "the one that the plan needs",
                               type.clone(shape))) ||
      failed(verifyEqual(op, "the rows' width", getWidth(rows), "a slot's",
                         ShapedType::getNumElements(part))) ||
      failed(verifyRowSpace(op, "'input'", op.getInput(), space)));
}

LogicalResult SlotsToRowsOp::verify() {
  return verifySlots(*this, getInput(), getResult(), {});
}

LogicalResult RowsToSlotsOp::verify() {
  return verifySlots(*this, getResult(), getInput(), {});
}

LogicalResult SaveRowsOp::verify() {
  return verifySlots(*this, getResult(), getInput(), getWidth(getInput()));
}

LogicalResult RestoreRowsOp::verify() {
  return verifySlots(*this, getInput(), getResult(), getWidth(getResult()));
}

RowOrigin RowsToSlotsOp::getRowOrigin(OpResult) {
  return {RowOrigin::Tokens, getOperands().back()};
}

RowOrigin SaveRowsOp::getRowOrigin(OpResult) {
  return {RowOrigin::Tokens, getOperands().back()};
}

bool SaveRowsOp::keepsTokensApart() { return false; }

bool RestoreRowsOp::keepsTokensApart() { return false; }
