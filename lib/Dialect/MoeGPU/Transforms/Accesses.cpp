//===- Accesses.cpp - Which work depends on which -------------------------===//

#include "Accesses.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace mlir::moegpu;

static std::optional<Access> trace(Value view, bool writes) {
  Access access = {view, {}, writes, view};
  while (auto op = access.buffer.getDefiningOp<ViewLikeOpInterface>()) {
    if (auto slice = dyn_cast<memref::SubViewOp>(*op))
      access.slices.push_back(slice);
    access.buffer = op.getViewSource();
  }
  bool isRoot = isa<BlockArgument>(access.buffer)
                    ? isa<FunctionOpInterface>(
                          access.buffer.getParentBlock()->getParentOp())
                    : isa<memref::AllocOp>(access.buffer.getDefiningOp());
  return isRoot ? std::optional(access) : std::nullopt;
}

std::optional<Accesses> moegpu::getAccesses(Operation *op) {
  Accesses accesses;
  WalkResult result = op->walk<WalkOrder::PreOrder>([&](Operation *inner) {
    if (isMemoryEffectFree(inner))
      return WalkResult::advance();
    auto effects = dyn_cast<MemoryEffectOpInterface>(inner);
    for (Value operand : inner->getOperands()) {
      if (!isa<BaseMemRefType>(operand.getType()))
        continue;
      std::optional<Access> access = trace(
          operand,
          !effects || effects.getEffectOnValue<MemoryEffects::Write>(operand));
      if (!access)
        return WalkResult::interrupt();
      accesses.push_back(*access);
    }
    // A kernel's body knows its operands by other names.
    return isa<DestinationStyleOpInterface>(inner) ? WalkResult::skip()
                                                   : WalkResult::advance();
  });
  return result.wasInterrupted() ? std::nullopt : std::optional(accesses);
}

/// Returns true if `row` is a running sum of sizes that has passed `slice`.
static bool isAfter(OpFoldResult row, memref::SubViewOp slice) {
  OpFoldResult first = slice.getMixedOffsets().front();
  OpFoldResult count = slice.getMixedSizes().front();
  while (auto value = dyn_cast<Value>(row)) {
    if (row == count)
      return isZeroInteger(first);
    auto sum = value.getDefiningOp<arith::AddIOp>();
    // An unsigned quotient is a size that cannot take the sum back.
    if (!sum || !sum.getLhs().getDefiningOp<arith::DivUIOp>())
      return false;
    row = sum.getRhs();
    if (row == first && OpFoldResult(sum.getLhs()) == count)
      return true;
  }
  return false;
}

static bool areDisjoint(memref::SubViewOp lhs, memref::SubViewOp rhs) {
  return lhs.getSource() == rhs.getSource() && lhs.hasUnitStride() &&
         rhs.hasUnitStride() && lhs.getSourceType().getRank() > 0 &&
         (isAfter(lhs.getMixedOffsets().front(), rhs) ||
          isAfter(rhs.getMixedOffsets().front(), lhs));
}

static bool mayOverlap(const Access &lhs, const Access &rhs) {
  if (lhs.buffer != rhs.buffer)
    return false;
  for (memref::SubViewOp left : lhs.slices)
    for (memref::SubViewOp right : rhs.slices)
      if (areDisjoint(left, right))
        return false;
  return true;
}

bool moegpu::conflict(const Accesses &lhs, const Accesses &rhs) {
  for (const Access &left : lhs)
    for (const Access &right : rhs)
      if ((left.writes || right.writes) && mayOverlap(left, right))
        return true;
  return false;
}

static Operation *findEffect(Operation *op, bool isBefore) {
  do
    op = isBefore ? op->getPrevNode() : op->getNextNode();
  while (op && (isMemoryEffectFree(op) ||
                isa<memref::AllocOp, memref::DeallocOp>(op)));
  return op;
}

Operation *moegpu::getPreviousEffect(Operation *op) {
  return findEffect(op, /*isBefore=*/true);
}

Operation *moegpu::getNextEffect(Operation *op) {
  return findEffect(op, /*isBefore=*/false);
}
