//===- TokenGatherer.cpp - A value for the tokens of many ranks -----------===//

#include "TokenGatherer.h"

using namespace mlir;
using namespace mlir::moe;

static Operation *getRowwiseProducer(Value value) {
  Operation *op = value.getDefiningOp();
  return isa_and_present<ActivationOp, ElementwiseOp, MatmulOp, RouteOp>(op)
             ? op
             : nullptr;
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

bool TokenGatherer::isAtHand(Value value) const {
  if (!isRowsType(value.getType()) || gathered.contains(value))
    return true;
  Operation *op = getRowwiseProducer(value);
  return op && llvm::all_of(op->getOperands(),
                            [&](Value operand) { return isAtHand(operand); });
}

Value TokenGatherer::get(Value value) {
  if (!isRowsType(value.getType()) || gathered.contains(value))
    return gathered.lookupOrDefault(value);

  if (Operation *op = getRowwiseProducer(value)) {
    SmallVector<Value> needed = llvm::map_to_vector(
        op->getOperands(), [&](Value operand) { return get(operand); });
    needed.push_back(value);
    getBuilderAfter(op->getBlock(), needed).clone(*op, gathered);
    return gathered.lookup(value);
  }
  OpBuilder b =
      getBuilderAfter(value.getParentBlock(), {value, counts.front()});
  Value result = AllGatherOp::create(b, value.getLoc(), value.getType(), axis,
                                     value, counts);
  gathered.map(value, result);
  return result;
}
