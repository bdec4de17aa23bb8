//===- Activations.cpp - transformers' activation functions ---------------===//

#include "Activations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::moe;

/// Builds `OpT(x, constant)`.
template <typename OpT>
static Value apply(ImplicitLocOpBuilder &b, Value x, float constant) {
  return OpT::create(b, x,
                     arith::ConstantOp::create(b, b.getF32FloatAttr(constant)));
}

static Value add(ImplicitLocOpBuilder &b, Value x, float constant) {
  return apply<arith::AddFOp>(b, x, constant);
}

static Value scale(ImplicitLocOpBuilder &b, Value x, float constant) {
  return apply<arith::MulFOp>(b, x, constant);
}

static Value buildSilu(ImplicitLocOpBuilder &b, Value x) {
  Value exp = math::ExpOp::create(b, arith::NegFOp::create(b, x));
  return arith::DivFOp::create(b, x, add(b, exp, 1));
}

/// Returns x * (1 + sign) / 2, for a `sign` that rises smoothly from -1 to 1.
static Value buildSmoothRamp(ImplicitLocOpBuilder &b, Value x, Value sign) {
  Value half = scale(b, x, 0.5F);
  return arith::MulFOp::create(b, half, add(b, sign, 1));
}

static Value buildGelu(ImplicitLocOpBuilder &b, Value x) {
  Value erf = math::ErfOp::create(b, scale(b, x, llvm::numbers::inv_sqrt2f));
  return buildSmoothRamp(b, x, erf);
}

static Value buildTanhGelu(ImplicitLocOpBuilder &b, Value x) {
  constexpr float kSqrtTwoOverPi = 0.7978845608F;
  Value square = arith::MulFOp::create(b, x, x);
  Value cubic =
      arith::MulFOp::create(b, x, add(b, scale(b, square, 0.044715F), 1));
  Value tanh = math::TanhOp::create(b, scale(b, cubic, kSqrtTwoOverPi));
  return buildSmoothRamp(b, x, tanh);
}

static Value buildQuickGelu(ImplicitLocOpBuilder &b, Value x) {
  return arith::MulFOp::create(b, x, createSigmoid(b, scale(b, x, 1.702F)));
}

static Value buildRelu(ImplicitLocOpBuilder &b, Value x) {
  return apply<arith::MaximumFOp>(b, x, 0);
}

static Value buildSquaredRelu(ImplicitLocOpBuilder &b, Value x) {
  Value relu = buildRelu(b, x);
  return arith::MulFOp::create(b, relu, relu);
}

static Value buildRelu6(ImplicitLocOpBuilder &b, Value x) {
  return apply<arith::MinimumFOp>(b, buildRelu(b, x), 6);
}

static Value buildLeakyRelu(ImplicitLocOpBuilder &b, Value x) {
  return arith::MaximumFOp::create(b, x, scale(b, x, 0.01F));
}

static Value buildHardSwish(ImplicitLocOpBuilder &b, Value x) {
  Value product = arith::MulFOp::create(b, x, buildRelu6(b, add(b, x, 3)));
  return apply<arith::DivFOp>(b, product, 6);
}

static Value buildTanh(ImplicitLocOpBuilder &b, Value x) {
  return math::TanhOp::create(b, x);
}

static Value buildMish(ImplicitLocOpBuilder &b, Value x) {
  Value softplus = math::Log1pOp::create(b, math::ExpOp::create(b, x));
  return arith::MulFOp::create(b, x, buildTanh(b, softplus));
}

static Value buildFunction(ImplicitLocOpBuilder &b, const ActivationSpec &spec,
                           Value x) {
  switch (spec.function) {
  case Nonlinearity::Gelu:
    return buildGelu(b, x);
  case Nonlinearity::GeluTanh:
    return buildTanhGelu(b, x);
  case Nonlinearity::HardSwish:
    return buildHardSwish(b, x);
  case Nonlinearity::LeakyRelu:
    return buildLeakyRelu(b, x);
  case Nonlinearity::Linear:
    return x;
  case Nonlinearity::Mish:
    return buildMish(b, x);
  case Nonlinearity::QuickGelu:
    return buildQuickGelu(b, x);
  case Nonlinearity::Relu:
    return buildRelu(b, x);
  case Nonlinearity::Relu6:
    return buildRelu6(b, x);
  case Nonlinearity::Sigmoid:
    return createSigmoid(b, x);
  case Nonlinearity::Silu:
    return buildSilu(b, x);
  case Nonlinearity::Situ: {
    Value capped = buildSoftCap(b, x, spec.gateCap);
    return arith::MulFOp::create(b, capped, createSigmoid(b, x));
  }
  case Nonlinearity::SquaredRelu:
    return buildSquaredRelu(b, x);
  case Nonlinearity::Tanh:
    return buildTanh(b, x);
  }
  llvm_unreachable("unknown function");
}

Value moe::buildClamp(ImplicitLocOpBuilder &b, Value x, float bound) {
  return apply<arith::MaximumFOp>(b, apply<arith::MinimumFOp>(b, x, bound),
                                  -bound);
}

Value moe::buildSoftCap(ImplicitLocOpBuilder &b, Value x, float bound) {
  return scale(b, buildTanh(b, scale(b, x, 1 / bound)), bound);
}

Value moe::buildActivationBody(ImplicitLocOpBuilder &b,
                               const ActivationSpec &spec,
                               ValueRange arguments) {
  if (!spec.gating)
    return buildFunction(b, spec, arguments[0]);
  Value gate = arguments[0];
  Value up = arguments[1];
  if (spec.limit) {
    if (!spec.limitsActivated)
      gate = apply<arith::MinimumFOp>(b, gate, *spec.limit);
    up = buildClamp(b, up, *spec.limit);
  }
  if (spec.upCap > 0)
    up = buildSoftCap(b, up, spec.upCap);
  if (spec.upOffset != 0)
    up = add(b, up, spec.upOffset);
  gate = buildFunction(b, spec, gate);
  if (spec.limit && spec.limitsActivated)
    gate = apply<arith::MinimumFOp>(b, gate, *spec.limit);
  return arith::MulFOp::create(b, gate, up);
}

OwningOpRef<Operation *> moe::parseActivationBody(MLIRContext &context,
                                                  StringRef text) {
  context.loadDialect<arith::ArithDialect, math::MathDialect>();
  // The parser takes only whole ops.
  std::string source =
      ("\"builtin.module\"() ({" + text + "\n}) : () -> ()").str();
  return parseSourceString(
      source, ParserConfig(&context, /*verifyAfterParse=*/false), "activation");
}
