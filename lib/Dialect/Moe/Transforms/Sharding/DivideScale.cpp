//===- DivideScale.cpp - The divided convention for the routed scale ------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_DIVIDESCALEPASS
#include "moe/Dialect/Moe/Transforms/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

/// Returns the combine that `value` is, or is a linear projection of.
static CombineOp findCombine(Value value) {
  while (value.hasOneUse() && isLinearProjection(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value.getDefiningOp<CombineOp>();
}

/// Turns `s * routed + shared` into `routed + shared / s`, and returns `s`.
static FailureOr<FloatAttr> divideSum(ElementwiseOp sum) {
  Value yielded = sum.getBody().front().getTerminator()->getOperand(0);
  auto add = yielded.getDefiningOp<arith::AddFOp>();
  if (!add || !sum->hasOneUse())
    return failure();
  for (OpOperand &term : add->getOpOperands()) {
    auto routed = dyn_cast<BlockArgument>(term.get());
    if (!routed || !routed.hasOneUse())
      continue;
    CombineOp combine = findCombine(sum.getInputs()[routed.getArgNumber()]);
    if (!combine || !combine->hasOneUse() || combine.getScale().isZero())
      continue;

    FloatAttr scale = combine.getScaleAttr();
    if (scale.getValue().isExactlyValue(1))
      return scale;
    ImplicitLocOpBuilder b(add.getLoc(), add);
    OpOperand &shared = add->getOpOperand(1 - term.getOperandNumber());
    shared.set(arith::DivFOp::create(b, shared.get(),
                                     arith::ConstantOp::create(b, scale)));
    combine.setScaleAttr(b.getF32FloatAttr(1));
    return scale;
  }
  return failure();
}

static LogicalResult divideScale(func::FuncOp function) {
  if (function.getNumResults() == 0 ||
      function.getResultAttr(0, MoeDialect::kDivisorAttr))
    return success();
  if (MeshAttr::lookup(function))
    return emitError(function.getLoc())
           << "the scale is divided before a layer is sharded, but this one "
              "already is";
  Value output = function.front().getTerminator()->getOperand(0);
  FailureOr<FloatAttr> divisor = failure();
  if (findCombine(output))
    divisor = Builder(function).getF32FloatAttr(1);
  else if (auto sum = output.getDefiningOp<ElementwiseOp>())
    divisor = divideSum(sum);
  if (failed(divisor))
    return emitError(output.getLoc())
           << "the divided convention needs an output that is a moe.combine, "
              "or the sum of one whose scale is not 0 and of a shared term";
  function.setResultAttr(0, MoeDialect::kDivisorAttr, *divisor);
  return success();
}

namespace {
struct DivideScalePass : moe::impl::DivideScalePassBase<DivideScalePass> {
  void runOnOperation() override {
    FailureOr<func::FuncOp> function = getLayerFunction(getOperation());
    if (failed(function) || failed(divideScale(*function)))
      signalPassFailure();
  }
};
} // namespace
