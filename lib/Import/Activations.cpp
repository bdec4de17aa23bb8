//===- Activations.cpp - transformers' activation functions ---------------===//

#include "Activations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "moe/Dialect/Moe/Utils/ScalarMath.h"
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

static Value buildLinear(ImplicitLocOpBuilder &, Value x) { return x; }

ArrayRef<Activation> moe::getActivations() {
  static constexpr Activation kActivations[] = {
      {"gelu", buildGelu},
      {"gelu_accurate", buildTanhGelu},
      {"gelu_fast", buildTanhGelu},
      {"gelu_new", buildTanhGelu},
      {"gelu_python", buildGelu},
      {"gelu_python_tanh", buildTanhGelu},
      {"gelu_pytorch_tanh", buildTanhGelu},
      {"hardswish", buildHardSwish},
      {"leaky_relu", buildLeakyRelu},
      {"linear", buildLinear},
      {"mish", buildMish},
      {"quick_gelu", buildQuickGelu},
      {"relu", buildRelu},
      {"relu2", buildSquaredRelu},
      {"relu6", buildRelu6},
      {"sigmoid", createSigmoid},
      {"silu", buildSilu},
      {"swish", buildSilu},
      {"tanh", buildTanh},
  };
  return kActivations;
}

Value moe::buildClamp(ImplicitLocOpBuilder &b, Value x, float bound) {
  return apply<arith::MaximumFOp>(b, apply<arith::MinimumFOp>(b, x, bound),
                                  -bound);
}

Value ActivationSpec::build(ImplicitLocOpBuilder &b,
                            ValueRange arguments) const {
  if (!gating)
    return function->build(b, arguments[0]);
  Value gate = arguments[0];
  Value up = arguments[1];
  if (limit) {
    gate = apply<arith::MinimumFOp>(b, gate, *limit);
    up = buildClamp(b, up, *limit);
  }
  if (upOffset != 0)
    up = add(b, up, upOffset);
  return arith::MulFOp::create(b, function->build(b, gate), up);
}
