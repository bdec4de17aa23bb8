//===- MathExpansions.cpp - f32 functions in simpler ones -----------------===//

#include "MathExpansions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>
#include <limits>

using namespace mlir;
using llvm::numbers::ln2;
using llvm::numbers::pi;
using Predicate = arith::CmpFPredicate;

static constexpr double kInfinity = std::numeric_limits<double>::infinity();
static constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

static Type withElementType(Type type, Type elementType) {
  auto shaped = dyn_cast<ShapedType>(type);
  return shaped ? shaped.clone(elementType) : elementType;
}

namespace {

/// A scalar or vector value that carries its builder, so that formulas read as
/// formulas. A number beside it becomes a constant of its type.
struct Term {
  template <typename OpT, typename... Args>
  Term apply(Args... args) const {
    return {b, OpT::create(*b, value, args.value...)};
  }
  template <typename OpT>
  Term castTo(Type elementType) const {
    Type type = withElementType(value.getType(), elementType);
    return {b, OpT::create(*b, type, value)};
  }
  Term like(Term other) const { return other; }
  Term like(double number) const {
    Type element = getElementTypeOrSelf(value);
    TypedAttr attr;
    if (element.isInteger())
      attr = b->getIntegerAttr(element, static_cast<int64_t>(number));
    else
      attr = b->getFloatAttr(element, number);
    if (auto shaped = dyn_cast<ShapedType>(value.getType()))
      attr = DenseElementsAttr::get(shaped, attr);
    return {b, arith::ConstantOp::create(*b, attr)};
  }
  template <typename T>
  Term is(Predicate predicate, T other) const {
    return {b, arith::CmpFOp::create(*b, predicate, value, like(other).value)};
  }

  Term operator-() const { return apply<arith::NegFOp>(); }
  Term operator&(Term other) const { return apply<arith::AndIOp>(other); }
  Term operator|(Term other) const { return apply<arith::OrIOp>(other); }
  template <typename T>
  Term operator+(T y) const {
    return apply<arith::AddFOp>(like(y));
  }
  template <typename T>
  Term operator-(T y) const {
    return apply<arith::SubFOp>(like(y));
  }
  template <typename T>
  Term operator*(T y) const {
    return apply<arith::MulFOp>(like(y));
  }
  template <typename T>
  Term operator/(T y) const {
    return apply<arith::DivFOp>(like(y));
  }
  template <typename T>
  Term operator<(T y) const {
    return is(Predicate::OLT, y);
  }
  template <typename T>
  Term operator>(T y) const {
    return is(Predicate::OGT, y);
  }
  template <typename T>
  Term operator==(T y) const {
    return is(Predicate::OEQ, y);
  }

  Term abs() const { return apply<math::AbsFOp>(); }
  Term sqrt() const { return apply<math::SqrtOp>(); }
  Term nearest() const { return apply<math::RoundEvenOp>(); }
  Term reciprocal() const { return like(1) / *this; }
  Term withSignOf(Term sign) const { return apply<math::CopySignOp>(sign); }
  Term isNaN() const { return is(Predicate::UNO, *this); }
  Term hasSignBit() const { return like(1).withSignOf(*this) < 0; }
  Term isFractionalOrNaN() const { return is(Predicate::UNE, nearest()); }
  Term isOdd() const {
    Term half = *this * 0.5;
    return (half - half.nearest()).abs() == 0.5;
  }

  /// Returns `replacement` where `condition` holds, and this value elsewhere.
  template <typename T>
  Term unless(Term condition, T replacement) const {
    return condition.apply<arith::SelectOp>(like(replacement), *this);
  }

  ImplicitLocOpBuilder *b;
  Value value;
};

} // namespace

//===----------------------------------------------------------------------===//
// Exponentials and logarithms
//===----------------------------------------------------------------------===//

/// Upstream converts a NaN to an integer on the way, which is poison.
static Term exp(Term x) { return x.apply<math::ExpOp>().unless(x.isNaN(), x); }

static Term expm1(Term x) {
  return x.apply<math::ExpM1Op>().unless(x.isNaN(), x);
}

/// Returns 2^n for a whole n in the range of normal exponents.
static Term powerOfTwo(Term n) {
  Term exponent = (n + 127).castTo<arith::FPToSIOp>(n.b->getI32Type());
  return exponent.apply<arith::ShLIOp>(exponent.like(23))
      .castTo<arith::BitcastOp>(n.b->getF32Type());
}

static Term exp2(Term x) {
  Term clamped = x.unless(x < -200, -200).unless(x > 200, 200);
  Term whole = clamped.nearest();
  // Two factors reach the subnormal numbers, and infinity.
  Term half = (whole * 0.5).nearest();
  Term result = ((clamped - whole) * ln2).apply<math::ExpOp>() *
                powerOfTwo(half) * powerOfTwo(whole - half);
  return result.unless(x.isNaN(), x);
}

/// Upstream takes every subnormal number for the smallest normal one.
template <typename LogOpT>
static Term logarithm(Term x, double logOfTwo) {
  Term isTiny = x < std::numeric_limits<float>::min();
  Term result = x.unless(isTiny, x * 0x1p24).template apply<LogOpT>();
  return result.unless(isTiny, result - 24 * logOfTwo);
}

static Term log(Term x) { return logarithm<math::LogOp>(x, ln2); }
static Term log2(Term x) { return logarithm<math::Log2Op>(x, 1); }
static Term log1p(Term x) { return x.apply<math::Log1pOp>(); }

//===----------------------------------------------------------------------===//
// Powers
//===----------------------------------------------------------------------===//

static Term pow(Term x, Term y, Term isOdd) {
  Term base = x.abs();
  Term result = exp2(y * log2(base))
                    .unless(y == 1, base)
                    .unless((base == 1) | (y == 0), 1);
  Term isComplex = (x < 0) & (x > -kInfinity) & y.isFractionalOrNaN();
  return result.unless(isOdd & x.hasSignBit(), -result).unless(isComplex, kNaN);
}

/// Multiplies out the squares and cubes that activations are written with.
static std::optional<Term> smallPower(Term x, double exponent) {
  if (exponent == 2)
    return x * x;
  if (exponent == 3)
    return x * x * x;
  return std::nullopt;
}

static Term powf(Term x, Term y) {
  APFloat constant(0.0F);
  if (matchPattern(y.value, m_ConstantFloat(&constant)))
    if (std::optional<Term> power = smallPower(x, constant.convertToDouble()))
      return *power;
  return pow(x, y, y.isOdd());
}

static Term fpowi(Term x, Term n) {
  APInt constant;
  if (matchPattern(n.value, m_ConstantInt(&constant)))
    if (std::optional<Term> power =
            smallPower(x, constant.signedRoundToDouble()))
      return *power;
  // A large exponent loses its lowest bit as a float.
  Term isOdd = {n.b,
                arith::CmpIOp::create(*n.b, arith::CmpIPredicate::ne,
                                      (n & n.like(1)).value, n.like(0).value)};
  return pow(x, n.castTo<arith::SIToFPOp>(n.b->getF32Type()), isOdd);
}

static Term cbrt(Term x) {
  Term a = x.abs();
  Term guess = exp(log(a) / 3);
  Term refined = guess - (guess - a / (guess * guess)) / 3;
  return refined.withSignOf(x).unless((a == 0) | (a == kInfinity), x);
}

//===----------------------------------------------------------------------===//
// Trigonometric functions
//===----------------------------------------------------------------------===//

/// Returns sin(x + pi * halfTurns). Upstream reduces x in f32, which loses the
/// values near every zero, and all digits for a large x.
static Term shiftedSine(Term x, double halfTurns) {
  // 1/pi in pieces of 28 bits, whose products with an f32 are exact in f64.
  static constexpr double kInversePi[] = {
      0x517cc1bp-28,  0x727220ap-56,  0x94fe13ap-84, 0xbe8fa9ap-112,
      0x6ee06dbp-140, 0x14acc9ep-168, 0x21c820fp-196};
  Term wide = x.castTo<arith::ExtFOp>(x.b->getF64Type());
  Term fraction = wide.like(halfTurns);
  Term whole = wide.like(0);
  for (double piece : kInversePi) {
    Term product = wide * piece;
    fraction = fraction + (product - (product * 0.5).nearest() * 2);
    Term carry = fraction.nearest();
    fraction = fraction - carry;
    whole = whole + carry;
  }

  // Taylor's series, on [-pi/2, pi/2].
  Term angle = fraction * pi;
  Term square = angle * angle;
  Term series = wide.like(1);
  for (int n = 13; n > 1; n -= 2)
    series = wide.like(1) - series * square * (1.0 / (n * (n - 1)));
  Term sine = angle * series;
  return sine.unless(whole.isOdd(), -sine)
      .castTo<arith::TruncFOp>(x.b->getF32Type());
}

static Term sin(Term x) { return shiftedSine(x, 0).unless(x == 0, x); }
static Term cos(Term x) { return shiftedSine(x, 0.5); }

/// Upstream's polynomial loses five bits between 0.4 and 0.66.
static Term atan(Term x) {
  Term a = x.abs();
  Term isShifted = (a > 0.4) & (a < 1);
  Term angle = a.unless(isShifted, (a - 1) / (a + 1)).apply<math::AtanOp>();
  return angle.unless(isShifted, angle + pi / 4).withSignOf(x);
}

/// Upstream misses the signed zeros and the infinities.
static Term atan2(Term y, Term x) {
  Term slope = (y / x).abs().unless(y.abs() == x.abs(), 1);
  slope = slope.unless((y == 0) & (x == 0), 0);
  Term angle = atan(slope);
  return angle.unless(x.hasSignBit(), -angle + pi).withSignOf(y);
}

//===----------------------------------------------------------------------===//
// Hyperbolic functions
//
// Upstream's textbook formulas cancel near zero and overflow too early.
//===----------------------------------------------------------------------===//

/// Returns exp(|x|) / 2, which is finite a little further than exp(|x|).
static Term halfExp(Term x) {
  Term root = exp(x.abs() * 0.5);
  return root * 0.5 * root;
}

static Term sinh(Term x) {
  Term t = expm1(x.abs());
  return ((t + t / (t + 1)) * 0.5)
      .unless(x.abs() > 20, halfExp(x))
      .withSignOf(x);
}

static Term cosh(Term x) {
  Term half = halfExp(x);
  return half + x.like(0.25) / half;
}

/// From here on, x * x + 1 and x * x - 1 round to x * x.
static constexpr double kLarge = 0x1p13;

static Term asinh(Term x) {
  Term a = x.abs();
  return log1p(a + a * a / ((a * a + 1).sqrt() + 1))
      .unless(a > kLarge, log(a) + ln2)
      .withSignOf(x);
}

static Term acosh(Term x) {
  Term t = x - 1;
  return log1p(t + (t * (t + 2)).sqrt())
      .unless(x > kLarge, log(x) + ln2)
      .unless(x < 1, kNaN);
}

static Term atanh(Term x) {
  Term a = x.abs();
  return (log1p(a * 2 / (-a + 1)) * 0.5).withSignOf(x).unless(a > 1, kNaN);
}

//===----------------------------------------------------------------------===//
// Dispatch
//===----------------------------------------------------------------------===//

/// Rounds ties away from zero. Adding a half would round 0.49999997 up.
static Term round(Term x) {
  return (x.abs() + std::nextafter(0.5F, 0.0F))
      .apply<math::FloorOp>()
      .withSignOf(x);
}

/// Upstream takes the minimum with the lower bound, and the maximum with the
/// upper.
static Term clamp(Term x, Term low, Term high) {
  return x.apply<arith::MaximumFOp>(low).apply<arith::MinimumFOp>(high);
}

static Term isNormal(Term x) {
  auto type = cast<FloatType>(getElementTypeOrSelf(x.value));
  APFloat smallest = APFloat::getSmallestNormalized(type.getFloatSemantics());
  if (type.getWidth() < 32)
    x = x.castTo<arith::ExtFOp>(x.b->getF32Type());
  Term a = x.abs();
  return a.is(Predicate::OGE, smallest.convertToDouble()) & (a < kInfinity);
}

SmallVector<Value> moe::expandMathOp(OpBuilder &builder, Operation *op,
                                     bool keepExp) {
  ImplicitLocOpBuilder b(op->getLoc(), builder);
  Term x = {&b, op->getOperands().front()};
  Term y = {&b, op->getOperands().back()};
  if (isa<math::SincosOp>(op))
    return {sin(x).value, cos(x).value};
  if (keepExp && isa<math::ExpOp>(op))
    return {};

  Term result =
      llvm::TypeSwitch<Operation *, Term>(op)
          .Case([&](math::AcoshOp) { return acosh(x); })
          .Case([&](math::AsinhOp) { return asinh(x); })
          .Case([&](math::Atan2Op) { return atan2(x, y); })
          .Case([&](math::AtanOp) { return atan(x); })
          .Case([&](math::AtanhOp) { return atanh(x); })
          .Case([&](math::CbrtOp) { return cbrt(x); })
          .Case([&](math::ClampFOp bounds) {
            return clamp(x, {&b, bounds.getMin()}, {&b, bounds.getMax()});
          })
          .Case([&](math::CosOp) { return cos(x); })
          .Case([&](math::CoshOp) { return cosh(x); })
          .Case([&](math::Exp2Op) { return exp2(x); })
          .Case([&](math::ExpM1Op) { return expm1(x); })
          .Case([&](math::ExpOp) { return exp(x); })
          .Case([&](math::FPowIOp) { return fpowi(x, y); })
          .Case([&](math::IsInfOp) { return x.abs() == kInfinity; })
          .Case([&](math::IsNormalOp) { return isNormal(x); })
          .Case([&](math::Log10Op) { return log(x) * llvm::numbers::log10e; })
          .Case([&](math::Log2Op) { return log2(x); })
          .Case([&](math::LogOp) { return log(x); })
          .Case([&](math::PowFOp) { return powf(x, y); })
          .Case([&](math::RoundOp) { return round(x); })
          .Case([&](math::RsqrtOp) { return x.sqrt().reciprocal(); })
          .Case([&](math::SinOp) { return sin(x); })
          .Case([&](math::SinhOp) { return sinh(x); })
          .Case([&](math::TanOp) { return sin(x) / cos(x); })
          .Default(Term{&b, nullptr});
  if (!result.value)
    return {};
  return {result.value};
}
