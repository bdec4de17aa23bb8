//===- ScalarRules.cpp - The derivatives of scalar bodies -----------------===//

#include "ScalarRules.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "moe/Dialect/Moe/IR/Rows.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moe;
using Predicate = arith::CmpFPredicate;

Value moe::castFloat(ImplicitLocOpBuilder &b, Value value, Type type) {
  return convertScalarToDtype(b, b.getLoc(), value, type,
                              /*isUnsignedCast=*/false);
}

namespace {
/// An `f32` whose operators insert ops, so that a rule reads like its formula.
class Float {
public:
  Float(ImplicitLocOpBuilder &b, Value value)
      : b(&b), value(castFloat(b, value, b.getF32Type())) {}
  operator Value() const { return value; }

  Float constant(double number) const {
    return {*b, arith::ConstantOp::create(
                    *b, b->getF32FloatAttr(static_cast<float>(number)))};
  }
  template <typename OpT, typename... Operands>
  Float apply(Operands... rest) const {
    return {*b, OpT::create(*b, value, Value(rest)...)};
  }
  Float operator-() const { return apply<arith::NegFOp>(); }
  Float operator+(Float rhs) const { return apply<arith::AddFOp>(rhs); }
  Float operator*(Float rhs) const { return apply<arith::MulFOp>(rhs); }
  Float operator/(Float rhs) const { return apply<arith::DivFOp>(rhs); }
  Float operator+(double rhs) const { return *this + constant(rhs); }
  Float operator*(double rhs) const { return *this * constant(rhs); }
  Value is(Predicate predicate, Float rhs) const {
    return arith::CmpFOp::create(*b, predicate, value, rhs);
  }
  /// Returns this if the condition holds.
  Float when(Value condition, Float otherwise) const {
    return {*b, arith::SelectOp::create(*b, condition, value, otherwise)};
  }
  Float getSign() const {
    Float zero = constant(0);
    return constant(1).apply<math::CopySignOp>(*this).when(
        is(Predicate::ONE, zero), zero);
  }

private:
  ImplicitLocOpBuilder *b;
  Value value;
};

using Term = std::optional<Float>;
} // namespace

/// Gives the term for a function `y` of `x` alone.
static Term applyUnaryRule(Operation *op, Float g, Float x, Float y) {
  using namespace llvm::numbers;
  using namespace math;
  auto getGaussian = [&] {
    return (-(x * x)).apply<ExpOp>() * (2 * inv_sqrtpi);
  };
  return TypeSwitch<Operation *, Term>(op)
      .Case([&](AbsFOp) { return g * x.getSign(); })
      .Case([&](AtanOp) { return g / (x * x + 1); })
      .Case([&](CbrtOp) { return g / (y * y * 3); })
      .Case([&](CosOp) { return -g * x.apply<SinOp>(); })
      .Case([&](CoshOp) { return g * x.apply<SinhOp>(); })
      .Case([&](ErfOp) { return g * getGaussian(); })
      .Case([&](ErfcOp) { return -g * getGaussian(); })
      .Case([&](ExpOp) { return g * y; })
      .Case([&](Exp2Op) { return g * y * ln2; })
      .Case([&](ExpM1Op) { return g * (y + 1); })
      .Case([&](LogOp) { return g / x; })
      .Case([&](Log10Op) { return g / x * log10e; })
      .Case([&](Log1pOp) { return g / (x + 1); })
      .Case([&](Log2Op) { return g / x * log2e; })
      .Case([&](RsqrtOp) { return g * y / x * -0.5; })
      .Case([&](SinOp) { return g * x.apply<CosOp>(); })
      .Case([&](SinhOp) { return g * x.apply<CoshOp>(); })
      .Case([&](SqrtOp) { return g / y * 0.5; })
      .Case([&](TanOp) { return g * (y * y + 1); })
      .Case([&](TanhOp) { return g * (-(y * y) + 1); })
      .Default(std::nullopt);
}

/// Returns what `operand` gets of the gradient `g` of its op's result.
static Term applyRule(ImplicitLocOpBuilder &b, OpOperand &operand,
                      const IRMapping &primal, Float g) {
  Operation *op = operand.getOwner();
  unsigned index = operand.getOperandNumber();
  auto getOperand = [&](unsigned n) {
    return primal.lookupOrDefault(op->getOperand(n));
  };
  auto get = [&](unsigned n) { return Float(b, getOperand(n)); };
  Float x = get(index), y(b, primal.lookup(op->getResult(0))),
        zero = g.constant(0);
  // A value that does not count may be infinite, as a sigmoid's exponential is.
  auto keepZero = [&](Term term) -> Term {
    return term ? Term(term->when(g.is(Predicate::UNE, zero), zero)) : term;
  };
  auto timesPower = [&](Float exponent, Float lowerPower) {
    return keepZero((g * exponent * lowerPower)
                        .when(exponent.is(Predicate::UNE, zero), zero));
  };

  using namespace arith;
  return TypeSwitch<Operation *, Term>(op)
      .Case<AddFOp, ExtFOp, TruncFOp>([&](auto) { return g; })
      .Case([&](NegFOp) { return -g; })
      .Case([&](SubFOp) { return index == 0 ? g : -g; })
      .Case([&](MulFOp) { return g * get(1 - index); })
      .Case([&](math::FmaOp) { return index == 2 ? g : g * get(1 - index); })
      .Case([&](DivFOp) {
        return keepZero(index == 0 ? g / get(1) : -g * y / x);
      })
      .Case([&](SelectOp) {
        return index == 1 ? g.when(getOperand(0), zero)
                          : zero.when(getOperand(0), g);
      })
      .Case<MaximumFOp, MaxNumFOp, MinimumFOp, MinNumFOp>([&](auto) {
        // Equal operands share it, as in PyTorch and JAX.
        return (g * 0.5).when(x.is(Predicate::OEQ, get(1 - index)),
                              g.when(x.is(Predicate::OEQ, y), zero));
      })
      .Case([&](math::ClampFOp) {
        Float own = g.when(x.is(Predicate::OEQ, y), zero);
        return index == 0 ? own : own.when(get(0).is(Predicate::ONE, y), zero);
      })
      .Case([&](math::CopySignOp) {
        return index == 0 ? g * x.getSign() * y.getSign() : zero;
      })
      .Case([&](math::PowFOp) {
        return index == 0
                   ? timesPower(get(1), x.apply<math::PowFOp>(get(1) + -1))
                   : timesPower(y, get(0).apply<math::LogOp>());
      })
      .Case([&](math::FPowIOp) {
        Value exponent = getOperand(1);
        Value lower = SubIOp::create(
            b, exponent, ConstantIntOp::create(b, exponent.getType(), 1));
        return timesPower(get(1), x.apply<math::FPowIOp>(lower));
      })
      .Default(
          [&](Operation *) { return keepZero(applyUnaryRule(op, g, x, y)); });
}

/// Returns true if `op` is constant between its steps.
static bool isStepFunction(Operation *op) {
  return isa<arith::CmpFOp, arith::FPToSIOp, arith::FPToUIOp, math::CeilOp,
             math::FloorOp, math::IsFiniteOp, math::IsInfOp, math::IsNaNOp,
             math::IsNormalOp, math::RoundEvenOp, math::RoundOp, math::TruncOp>(
      op);
}

FailureOr<Value> moe::differentiateBody(ImplicitLocOpBuilder &b, Block &body,
                                        const IRMapping &primal, Value variable,
                                        Value result, Value seed) {
  DenseSet<Value> varying = {variable};
  auto varies = [&](Value value) { return varying.contains(value); };
  for (Operation &op : body)
    if (!isStepFunction(&op) && llvm::any_of(getUsedValues(&op), varies))
      varying.insert_range(op.getResults());

  DenseMap<Value, Value> gradients = {{result, seed}};
  for (Operation &op : llvm::reverse(body)) {
    auto isNeeded = [&](Value value) {
      return value != variable && varies(value) && gradients.contains(value);
    };
    if (llvm::none_of(op.getResults(), isNeeded))
      continue;
    auto refuse = [&] { return op.emitOpError() << "has no known derivative"; };
    if (op.getNumRegions() != 0 || op.getNumResults() != 1)
      return refuse();
    for (OpOperand &operand : op.getOpOperands()) {
      if (!varies(operand.get()))
        continue;
      if (!isa<FloatType>(operand.get().getType()))
        return refuse();
      Term term =
          applyRule(b, operand, primal, {b, gradients.at(op.getResult(0))});
      if (!term)
        return refuse();
      Value &sum = gradients[operand.get()];
      sum = sum ? Float(b, sum) + *term : *term;
    }
  }
  return gradients.lookup(variable);
}
