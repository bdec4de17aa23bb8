//===- ReverseSweep.cpp - Reverse-mode differentiation of a layer ---------===//

#include "ReverseSweep.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/Tables.h"
#include "moe/Dialect/Moe/Analysis/RowCounts.h"

using namespace mlir;
using namespace mlir::moe;

ReverseSweep::ReverseSweep(func::FuncOp layer, ArrayRef<Value> variables,
                           Type narrow)
    : b(layer.getLoc(), layer.front().getTerminator()), layer(layer),
      narrow(narrow), active(llvm::from_range, variables) {
  markActive(layer.front().without_terminator());
}

/// Integers that hold a float's bits carry its changes on.
static bool carriesGradient(OpResult result) {
  bool castsBits =
      result.getOwner()
          ->walk([](arith::BitcastOp) { return WalkResult::interrupt(); })
          .wasInterrupted();
  return castsBits || isa<FloatType>(getElementTypeOrSelf(result));
}

void ReverseSweep::markActive(iterator_range<Block::iterator> ops) {
  for (Operation &op : ops)
    if (llvm::any_of(getUsedValues(&op),
                     [&](Value value) { return isActive(value); }))
      active.insert_range(
          llvm::make_filter_range(op.getResults(), carriesGradient));
}

void ReverseSweep::add(Value value, function_ref<Value()> buildTerm) {
  if (Value term = isActive(value) ? buildTerm() : Value())
    terms[value].push_back(term);
}

Value ReverseSweep::take(Value value) {
  SmallVector<Value, 2> own = std::move(terms[value]);
  terms.erase(value);
  if (own.size() <= 1)
    return own.empty() ? Value() : own.front();
  // Unrounded products can become one, as those of an adapter do.
  auto isPlainProduct = [](Value term) {
    auto product = term.getDefiningOp<ExpertMatmulOp>();
    return product && !product.getFormat() && term.use_empty();
  };
  if (llvm::all_of(own, isPlainProduct))
    for (Value term : own)
      term.setType(withElement(term, b.getF32Type()));
  return addElements(b, getElementTypeOrSelf(value), own);
}

void ReverseSweep::substitute(
    Value value, function_ref<Value(ImplicitLocOpBuilder &)> build) {
  Operation *op = value.getDefiningOp();
  Operation *next = op->getNextNode();
  ImplicitLocOpBuilder behind(op->getLoc(), next);
  Value surrogate = build(behind);
  markActive({op->getBlock()->begin(), next->getIterator()});
  visited = next;
  Value gradient = take(value);
  add(surrogate, [&] { return gradient; });
}

Value ReverseSweep::findPlan(Value rows) {
  Value count = RowCounts(layer).get(rows);
  return isa<PlanType>(count.getType()) ? count : Value();
}

Value ReverseSweep::sumProducts(Value lhs, Value rhs, Type element,
                                bool byExpert) {
  Value plan = findPlan(rhs);
  SmallVector<int64_t> shape = {getWidth(lhs), getWidth(rhs)};
  if (byExpert)
    shape.insert(shape.begin(), cast<PlanType>(plan.getType()).getNumExperts());
  return OuterProductOp::create(b, RankedTensorType::get(shape, element), lhs,
                                rhs, plan);
}

Value ReverseSweep::sumRows(Value rows, Value weight, bool byExpert) {
  Value ones =
      tabulate(b, RankedTensorType::get({ShapedType::kDynamic, 1}, narrow),
               rows, [&](Value, Value) {
                 return arith::ConstantOp::create(b, b.getFloatAttr(narrow, 1));
               });
  auto type = cast<RankedTensorType>(weight.getType());
  return reshape(b,
                 sumProducts(ones, convertElements(b, rows, narrow),
                             type.getElementType(), byExpert),
                 type.getShape());
}

/// Drops the bits of an `f32` that `narrow` lacks, and sets the last one if any
/// was set. So no value becomes a round number, such as the limit of a clamp,
/// and each keeps the derivative of its own side.
static Value roundToOdd(ImplicitLocOpBuilder &b, Value value,
                        FloatType narrow) {
  unsigned dropped =
      b.getF32Type().getFPMantissaWidth() - narrow.getFPMantissaWidth();
  auto getMask = [&](int64_t mask) {
    return arith::ConstantIntOp::create(b, b.getI32Type(), mask);
  };
  Value low = getMask((1 << dropped) - 1);
  Value bits = arith::BitcastOp::create(b, b.getI32Type(), value);
  Value carried =
      arith::AddIOp::create(b, arith::AndIOp::create(b, bits, low), low);
  Value odd = arith::AndIOp::create(b, arith::OrIOp::create(b, bits, carried),
                                    getMask(-(1 << dropped)));
  return arith::BitcastOp::create(b, b.getF32Type(), odd);
}

SmallVector<Value, 2> moe::createPreActivations(ActivationOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op.getContext());
  b.setInsertionPointAfter(op);
  unsigned count = op.getBody().getNumArguments();
  auto element = cast<FloatType>(op.getType().getElementType());
  bool keepsSides =
      !element.isF32() &&
      llvm::any_of(
          op.getBody().getOps(),
          llvm::IsaPred<arith::CmpFOp, arith::MaximumFOp, arith::MaxNumFOp,
                        arith::MinimumFOp, arith::MinNumFOp, math::ClampFOp>);
  SmallVector<Value, 2> values;
  for (unsigned index = 0; index < count; ++index) {
    auto part = ActivationOp::create(b, op.getType(), op.getInput(),
                                     op.getGatingAttr());
    buildBody(part, count, [&](ImplicitLocOpBuilder &body, ValueRange in) {
      return keepsSides ? roundToOdd(body, in[index], element) : in[index];
    });
    values.push_back(part);
  }
  return values;
}

ArrayRef<Value> ReverseSweep::getPreActivations(ActivationOp op) {
  SmallVector<Value, 2> &values = preActivations[op];
  if (values.empty())
    values = createPreActivations(op);
  return values;
}

LogicalResult ReverseSweep::run() {
  visited = layer.front().getTerminator();
  while (Operation *op = visited = visited->getPrevNode()) {
    if (llvm::none_of(op->getResults(),
                      [&](Value value) { return terms.contains(value); }))
      continue;
    b.setLoc(op->getLoc());
    if (failed(isa<MoeDialect>(op->getDialect())
                   ? differentiateMoeOp(*this, op)
                   : differentiateUpstreamOp(*this, op)))
      return failure();
  }
  return success();
}
