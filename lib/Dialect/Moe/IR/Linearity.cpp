//===- Linearity.cpp - Which bodies commute with a sum --------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

Linearity Linearity::get(Region &body,
                         function_ref<bool(unsigned)> isVariable) {
  DenseSet<Value> variables;
  for (BlockArgument argument : body.getArguments())
    if (isVariable(argument.getArgNumber()))
      variables.insert(argument);

  for (Operation &op : body.front().without_terminator()) {
    SmallVector<bool> varies = llvm::map_to_vector(
        op.getOperands(), [&](Value in) { return variables.contains(in); });
    if (!llvm::is_contained(varies, true))
      continue;

    bool isAffine = isa<arith::NegFOp, arith::ExtFOp, arith::TruncFOp>(op);
    bool addsConstant = false;
    if (isa<arith::AddFOp, arith::SubFOp>(op)) {
      isAffine = true;
      addsConstant = varies[0] != varies[1];
    } else if (isa<arith::MulFOp>(op)) {
      isAffine = varies[0] != varies[1];
    } else if (isa<arith::DivFOp>(op)) {
      isAffine = !varies[1];
    } else if (isa<math::FmaOp>(op)) {
      isAffine = !varies[0] || !varies[1];
      addsConstant = (varies[0] || varies[1]) != varies[2];
    } else if (isa<arith::SelectOp>(op)) {
      isAffine = varies[1] && varies[2];
    }
    if (!isAffine || addsConstant)
      return {&op, isAffine, /*isUsed=*/true};
    variables.insert(op.getResult(0));
  }
  return {/*obstacle=*/nullptr, /*addsConstant=*/false,
          variables.contains(body.front().getTerminator()->getOperand(0))};
}

Linearity Linearity::getDefault(Operation *op,
                                function_ref<bool(OpOperand &)> isVariable) {
  if (!op->hasTrait<HasScalarBody>()) {
    bool isUsed = llvm::any_of(op->getOpOperands(), isVariable);
    return {isUsed ? op : nullptr, /*addsConstant=*/false, isUsed};
  }
  // An activation's arguments all come from its one operand.
  return get(op->getRegion(0), [&](unsigned index) {
    return isVariable(op->getOpOperand(index % op->getNumOperands()));
  });
}

bool moe::isLinearProjection(Operation *op) {
  auto product = dyn_cast_if_present<MatmulOp>(op);
  auto isInput = [](OpOperand &use) { return use.getOperandNumber() == 0; };
  return product && product.getLinearity(isInput).isLinear();
}
