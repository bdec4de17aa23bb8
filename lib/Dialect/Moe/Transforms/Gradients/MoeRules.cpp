//===- MoeRules.cpp - The derivatives of moe ops --------------------------===//

#include "ReverseSweep.h"
#include "ScalarRules.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "moe/Codegen/Common/Tables.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moe;

static Value multiplyTwo(ImplicitLocOpBuilder &b, ValueRange in) {
  return arith::MulFOp::create(b, in[0], in[1]);
}

static Value createCombine(ImplicitLocOpBuilder &b, Value rows, Value plan) {
  return CombineOp::create(b, rows.getType(), rows, /*weights=*/nullptr, plan,
                           b.getF32FloatAttr(1));
}

//===----------------------------------------------------------------------===//
// Routing
//===----------------------------------------------------------------------===//

static Value createScores(ImplicitLocOpBuilder &b, ScoreFunction score,
                          Value logits) {
  if (score != ScoreFunction::Softmax)
    return buildElementwise(b, b.getF32Type(), logits,
                            [&](ImplicitLocOpBuilder &b, ValueRange in) {
                              return createScore(b, score, in[0]);
                            });
  auto softmax = linalg::SoftmaxOp::create(
      b, logits.getType(), logits, createEmpty(b, logits.getType(), logits), 1);
  Value scores = softmax.decomposeOperation(b)->front();
  softmax.erase();
  return scores;
}

/// Returns the weights that `op` gives, as a function of its logits and its
/// ids.
static Value createWeights(ImplicitLocOpBuilder &b, RouteOp op) {
  auto choose = [&](Value scores) {
    return tabulate(
        b, op.getWeights().getType(), scores, [&](Value token, Value slot) {
          Value id = arith::IndexCastOp::create(
              b, b.getIndexType(),
              tensor::ExtractOp::create(b, op.getIds(),
                                        ValueRange{token, slot}));
          return createCheckedExtract(b, scores, {token, id}, /*dim=*/1,
                                      b.getF32FloatAttr(0));
        });
  };
  Value logits = convertElements(b, op.getLogits(), b.getF32Type());
  Value weights = op.getByLogits()
                      ? createScores(b, op.getScore(), choose(logits))
                      : choose(createScores(b, op.getScore(), logits));
  if (!op.getRenormalize())
    return weights;
  return buildElementwise(b, b.getF32Type(), {weights, sumColumns(b, weights)},
                          [&](ImplicitLocOpBuilder &b, ValueRange in) {
                            return createRenormalized(
                                b, in[0], in[1],
                                op.getRenormalize()->convertToFloat(),
                                op.getClamp());
                          });
}

static LogicalResult differentiate(ReverseSweep &sweep, RouteOp op) {
  sweep.substitute(op.getWeights(), [&](ImplicitLocOpBuilder &b) {
    return createWeights(b, op);
  });
  return success();
}

/// Returns each row's weight, as a column. It stands as early as it can, so its
/// gradient comes late, and does not part the kernel of the rows' gradients.
static Value createRowWeights(Value weights, Value plan) {
  ImplicitLocOpBuilder b(weights.getLoc(), weights.getContext());
  Operation *source = weights.getDefiningOp(), *dispatch = plan.getDefiningOp();
  b.setInsertionPointAfterValue(
      !dispatch || (source && dispatch->isBeforeInBlock(source)) ? weights
                                                                 : plan);
  return SlotsToRowsOp::create(
      b,
      RankedTensorType::get({ShapedType::kDynamic, 1},
                            getElementTypeOrSelf(weights)),
      weights, plan);
}

static LogicalResult differentiate(ReverseSweep &sweep, DispatchOp op) {
  if (!op.getWeights()) {
    Value gradient = sweep.take(op.getRows());
    sweep.add(op.getInput(),
              [&] { return createCombine(sweep.b, gradient, op.getPlan()); });
    return success();
  }
  sweep.substitute(op.getRows(), [&](ImplicitLocOpBuilder &b) {
    Value rows = ReorderOp::create(b, op.getInput().getType(), op.getInput(),
                                   op.getPlan());
    return buildElementwise(
        b, getElementTypeOrSelf(rows),
        {rows, createRowWeights(op.getWeights(), op.getPlan())}, multiplyTwo);
  });
  return success();
}

/// Returns `rows` times a column. Weighing a product's input instead, which is
/// narrower, spares the weights' gradient the product's result.
static Value weigh(ImplicitLocOpBuilder &b, Value rows, Value column) {
  auto scale = [&](Value own) {
    return buildElementwise(b, getElementTypeOrSelf(own), {own, column},
                            multiplyTwo);
  };
  Type element = getElementTypeOrSelf(rows);
  if (!rows.hasOneUse())
    return scale(rows);
  if (auto sum = rows.getDefiningOp<ElementwiseOp>();
      sum && isPlainSum(sum.getBody()) &&
      sum.getInputs()[0].getType() == sum.getInputs()[1].getType() &&
      getWidth(sum.getInputs()[0]) == getWidth(rows))
    return addElements(b, element,
                       {weigh(b, sum.getInputs()[0], column),
                        weigh(b, sum.getInputs()[1], column)});
  auto product = rows.getDefiningOp<ExpertMatmulOp>();
  if (!product)
    return scale(rows);

  Value input = scale(product.getInput());
  auto weighed = cast<ExpertMatmulOp>(b.clone(*product));
  weighed.getInputMutable().assign(input);
  Value bias = product.getBias();
  if (!bias)
    return weighed;
  weighed.getBiasMutable().clear();
  Value biases =
      ExpertLookupOp::create(b, withElement(rows, getElementTypeOrSelf(bias)),
                             bias, product.getPlan());
  return addElements(b, element, {weighed, scale(biases)});
}

static LogicalResult differentiate(ReverseSweep &sweep, CombineOp op) {
  auto scale = [&](ImplicitLocOpBuilder &b, Value tensor, Type element) {
    if (op.getScale().isExactlyValue(1))
      return convertElements(b, tensor, element);
    return buildElementwise(
        b, element, tensor, [&](ImplicitLocOpBuilder &b, ValueRange in) {
          return multiplyTwo(
              b, {in[0], arith::ConstantOp::create(b, op.getScaleAttr())});
        });
  };
  if (op.getWeights()) {
    sweep.substitute(op, [&](ImplicitLocOpBuilder &b) {
      Value column = scale(b, createRowWeights(op.getWeights(), op.getPlan()),
                           b.getF32Type());
      return createCombine(b, weigh(b, op.getRows(), column), op.getPlan());
    });
    return success();
  }
  Value gradient = sweep.take(op);
  sweep.add(op.getRows(), [&] {
    return ReorderOp::create(
        sweep.b, op.getRows().getType(),
        scale(sweep.b, gradient, getElementTypeOrSelf(op.getRows())),
        op.getPlan());
  });
  return success();
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

/// Where the input is quantised, its gradient passes straight through that.
template <typename OpT>
static LogicalResult differentiateProduct(ReverseSweep &sweep, OpT op) {
  SmallVector<Value> frozen(op.getScaleLevels());
  if (op.getFormat())
    frozen.append({op.getWeights(), op.getInputScale()});
  if (llvm::any_of(frozen, [&](Value value) { return sweep.isActive(value); }))
    return op.emitOpError() << "has quantised weights, which like their scales "
                               "have no gradient";

  ImplicitLocOpBuilder &b = sweep.b;
  Value input = op.getInput();
  Value gradient =
      convertElements(b, sweep.take(op), getElementTypeOrSelf(input));
  bool byExpert = std::is_same_v<OpT, ExpertMatmulOp>;
  sweep.add(input, [&]() -> Value {
    auto product = cast<OpT>(b.clone(*op));
    product.getInputMutable().assign(gradient);
    product.getInputScaleMutable().clear();
    product.getBiasMutable().clear();
    product.setTransposed(!op.getTransposed());
    product.getResult().setType(cast<RankedTensorType>(input.getType()));
    return product;
  });
  sweep.add(op.getWeights(), [&] {
    Type element = getElementTypeOrSelf(op.getWeights());
    return op.getTransposed()
               ? sweep.sumProducts(input, gradient, element, byExpert)
               : sweep.sumProducts(gradient, input, element, byExpert);
  });
  sweep.add(op.getBias(),
            [&] { return sweep.sumRows(gradient, op.getBias(), byExpert); });
  return success();
}

//===----------------------------------------------------------------------===//
// Scalar bodies
//===----------------------------------------------------------------------===//

/// Returns what each element of `gradient` gives to the `index`-th input of
/// `body`, or null if that is always zero.
static FailureOr<Value> differentiateElements(ImplicitLocOpBuilder &b,
                                              Block &body, ValueRange inputs,
                                              unsigned index, Value gradient,
                                              Type element) {
  SmallVector<Value> operands = {gradient};
  llvm::append_range(operands, inputs);
  FailureOr<Value> term;
  bool passesThrough = false;
  Value map = buildElementwise(
      b, element, operands, [&](ImplicitLocOpBuilder &b, ValueRange in) {
        IRMapping primal;
        primal.map(body.getArguments(), in.drop_front());
        for (Operation &op : body.without_terminator())
          b.clone(op, primal);
        term = differentiateBody(b, body, primal, body.getArgument(index),
                                 body.getTerminator()->getOperand(0), in[0]);
        passesThrough = term == in[0];
        return succeeded(term) && *term ? *term : in[0];
      });
  if (failed(term) || !*term)
    return term;
  // Without them, what they were computed from need not be kept.
  auto op = map.getDefiningOp<ElementwiseOp>();
  Block &derived = op.getBody().front();
  for (Operation &step : llvm::make_early_inc_range(llvm::reverse(derived)))
    if (isOpTriviallyDead(&step))
      step.erase();
  for (unsigned unused :
       llvm::reverse(llvm::seq(1U, derived.getNumArguments())))
    if (derived.getArgument(unused).use_empty()) {
      derived.eraseArgument(unused);
      op.getInputsMutable().erase(unused);
    }
  return passesThrough ? gradient : map;
}

static LogicalResult differentiate(ReverseSweep &sweep, ElementwiseOp op) {
  ImplicitLocOpBuilder &b = sweep.b;
  Value gradient = sweep.take(op);
  for (auto [index, value] : llvm::enumerate(op.getInputs())) {
    Value input = value;
    if (!sweep.isActive(input))
      continue;
    bool isVector = !hasRows(input),
         isColumn = getWidth(input) != getWidth(gradient);
    FailureOr<Value> term = differentiateElements(
        b, op.getBody().front(), op.getInputs(), index, gradient,
        isVector || isColumn ? b.getF32Type() : getElementTypeOrSelf(input));
    if (failed(term))
      return failure();
    if (*term)
      sweep.add(input, [&] {
        return isVector   ? sweep.sumRows(*term, input, /*byExpert=*/false)
               : isColumn ? sumColumns(b, *term)
                          : *term;
      });
  }
  return success();
}

/// Returns the matrix that has these gate and up columns.
static Value joinGateAndUp(ImplicitLocOpBuilder &b, ValueRange halves,
                           Gating gating) {
  int64_t width = getWidth(halves[0]);
  unsigned half = gating == Gating::Stacked ? 1 : 2;
  SmallVector<int64_t> shape = {ShapedType::kDynamic, width};
  shape.insert(shape.begin() + half, 2);
  auto type = RankedTensorType::get(shape, getElementTypeOrSelf(halves[0]));
  AffineMap whole = b.getMultiDimIdentityMap(3), part = whole.dropResult(half);
  auto choose = [&](OpBuilder &, Location, ValueRange in) {
    Value isUp = arith::IndexCastOp::create(b, b.getI1Type(),
                                            linalg::IndexOp::create(b, half));
    linalg::YieldOp::create(
        b, ValueRange(arith::SelectOp::create(b, isUp, in[1], in[0])));
  };
  auto joined = linalg::GenericOp::create(
      b, type, halves, createEmpty(b, type, halves[0]), {part, part, whole},
      SmallVector<utils::IteratorType>(3, utils::IteratorType::parallel),
      choose);
  return reshape(b, joined.getResult(0), {ShapedType::kDynamic, 2 * width});
}

static LogicalResult differentiate(ReverseSweep &sweep, ActivationOp op) {
  ImplicitLocOpBuilder &b = sweep.b;
  Value gradient = sweep.take(op);
  Type element = getElementTypeOrSelf(op.getType());
  ArrayRef<Value> inputs = sweep.getPreActivations(op);
  SmallVector<Value> terms;
  for (unsigned index = 0; index < inputs.size(); ++index) {
    FailureOr<Value> term = differentiateElements(
        b, op.getBody().front(), inputs, index, gradient, element);
    if (failed(term))
      return failure();
    terms.push_back(*term ? convertElements(b, *term, element)
                          : createZeros(b, op.getType(), gradient));
  }
  sweep.add(op.getInput(), [&] {
    return op.getGating() ? joinGateAndUp(b, terms, *op.getGating())
                          : terms.front();
  });
  return success();
}

//===----------------------------------------------------------------------===//
// Linear maps of one operand
//===----------------------------------------------------------------------===//

/// Returns what the first operand of `op` gets, or null for an unknown op.
static Value transpose(ReverseSweep &sweep, Operation *op, Value gradient) {
  ImplicitLocOpBuilder &b = sweep.b;
  Type type = withElement(op->getOperand(0), getElementTypeOrSelf(gradient));
  // A message keeps the size that it has in the forward pass.
  auto getMessage = [&] {
    return convertElements(b, gradient, getElementTypeOrSelf(op->getResult(0)));
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](ReorderOp op) {
        return createCombine(b, gradient, op.getPlan());
      })
      .Case([&](SlotsToRowsOp op) {
        return RowsToSlotsOp::create(b, type, gradient, op.getPlan());
      })
      .Case([&](RowsToSlotsOp op) {
        return SlotsToRowsOp::create(b, type, gradient, op.getPlan());
      })
      .Case([&](ExpertLookupOp op) {
        return sweep.sumRows(gradient, op.getTable(), /*byExpert=*/true);
      })
      .Case([&](AllReduceOp op) {
        return AllReduceOp::create(b, op.getType(), op.getAxis(), getMessage());
      })
      .Case([&](AllGatherOp op) {
        return ReduceScatterOp::create(b, op.getType(), op.getAxis(),
                                       getMessage(), op.getCounts());
      })
      .Case([&](ReduceScatterOp op) {
        return AllGatherOp::create(b, op.getType(), op.getAxis(), getMessage(),
                                   op.getCounts());
      })
      .Case([&](AllToAllOp op) {
        return AllToAllOp::create(b, op.getType(), getMessage(),
                                  op.getReceive(), op.getSend());
      })
      .Default(Value());
}

LogicalResult moe::differentiateMoeOp(ReverseSweep &sweep, Operation *op) {
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<ActivationOp, CombineOp, DispatchOp, ElementwiseOp, RouteOp>(
          [&](auto op) { return differentiate(sweep, op); })
      .Case<ExpertMatmulOp, MatmulOp>(
          [&](auto op) { return differentiateProduct(sweep, op); })
      .Default([&](Operation *) -> LogicalResult {
        Value term = transpose(sweep, op, sweep.take(op->getResult(0)));
        if (!term)
          return op->emitOpError() << "has no known derivative";
        sweep.add(op->getOperand(0), [&] { return term; });
        return success();
      });
}
