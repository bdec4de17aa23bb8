//===- TokenGatherer.cpp - A value for the tokens of many ranks -----------===//

#include "TokenGatherer.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::moe;

/// Returns the op that makes `value`, if it can as well run on gathered tokens.
static Operation *getRowwiseProducer(Value value) {
  auto op = value.getDefiningOp<RowsOpInterface>();
  if (!op || !isa<MoeDialect>(op->getDialect()) || !isMemoryEffectFree(op) ||
      !op.keepsTokensApart())
    return nullptr;
  // A vector with an entry for each token cannot be gathered.
  if (llvm::any_of(op->getOperands(), [](Value operand) {
        return hasDynamicRows(operand) && !isRowsType(operand.getType());
      }))
    return nullptr;
  Value source = op.getRowOrigin(cast<OpResult>(value)).source;
  return source && isRowsType(source.getType()) ? op.getOperation() : nullptr;
}

/// Returns a builder at the first place in `block` that has all of `values`.
static OpBuilder getBuilderAfter(Block *block, ArrayRef<Value> values) {
  Operation *last = nullptr;
  for (Value value : values) {
    Operation *op = value.getDefiningOp();
    if (op && op->getBlock() == block && (!last || last->isBeforeInBlock(op)))
      last = op;
  }
  return last ? OpBuilder(block, std::next(last->getIterator()))
              : OpBuilder::atBlockBegin(block);
}

void TokenGatherer::reuse(AllGatherOp op) {
  if (op.getAxis() == axis && llvm::equal(op.getCounts(), counts))
    gathered.map(op.getInput(), op.getResult());
}

bool TokenGatherer::isMissing(Value value) const {
  return isRowsType(value.getType()) && !gathered.contains(value);
}

bool TokenGatherer::isAtHand(Value value) const {
  SetVector<Value> needed;
  needed.insert(value);
  for (size_t next = 0; next < needed.size(); ++next) {
    if (!isMissing(needed[next]))
      continue;
    Operation *op = getRowwiseProducer(needed[next]);
    if (!op)
      return false;
    needed.insert_range(op->getOperands());
  }
  return true;
}

void TokenGatherer::add(Value value) {
  if (Operation *op = getRowwiseProducer(value)) {
    SmallVector<Value> needed = {value};
    for (Value operand : op->getOperands())
      needed.push_back(gathered.lookupOrDefault(operand));
    getBuilderAfter(op->getBlock(), needed).clone(*op, gathered);
    return;
  }
  OpBuilder b =
      getBuilderAfter(value.getParentBlock(), {value, counts.front()});
  gathered.map(value, AllGatherOp::create(b, value.getLoc(), value.getType(),
                                          axis, value, counts));
}

Value TokenGatherer::get(Value value) {
  // Operands first, with a stack of its own, as a chain may be very long.
  for (SmallVector<Value> stack = {value}; !stack.empty();) {
    Operation *op = getRowwiseProducer(stack.back());
    ValueRange operands = op ? ValueRange(op->getOperands()) : ValueRange();
    auto missing =
        llvm::find_if(operands, [&](Value input) { return isMissing(input); });
    if (!isMissing(stack.back()))
      stack.pop_back();
    else if (missing != operands.end())
      stack.push_back(*missing);
    else
      add(stack.back());
  }
  return gathered.lookupOrDefault(value);
}
