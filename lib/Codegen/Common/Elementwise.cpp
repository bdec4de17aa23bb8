//===- Elementwise.cpp - Building ops with scalar bodies ------------------===//

#include "moe/Codegen/Common/Elementwise.h"

#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

void moe::buildBody(Operation *op, unsigned numArguments, BodyFn build) {
  ImplicitLocOpBuilder b(op->getLoc(), op->getContext());
  Block *block = b.createBlock(
      &op->getRegion(0), {}, SmallVector<Type>(numArguments, b.getF32Type()),
      SmallVector<Location>(numArguments, b.getUnknownLoc()));
  YieldOp::create(b, build(b, block->getArguments()));
}

Value moe::buildElementwise(ImplicitLocOpBuilder &b, Type element,
                            ValueRange inputs, BodyFn build) {
  auto op = ElementwiseOp::create(
      b, cast<ShapedType>(inputs[0].getType()).clone(element), inputs);
  buildBody(op, inputs.size(), build);
  return op;
}

bool moe::isPlainSum(Region &body) {
  auto sum = body.front()
                 .getTerminator()
                 ->getOperand(0)
                 .getDefiningOp<arith::AddFOp>();
  return sum && body.getNumArguments() == 2 && sum.getLhs() != sum.getRhs() &&
         llvm::all_of(sum->getOperands(), llvm::IsaPred<BlockArgument>);
}
