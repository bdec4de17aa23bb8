//===- ScalarMath.cpp - Arithmetic that every target shares ---------------===//

#include "moe/Codegen/Common/ScalarMath.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/OwningOpRef.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

static Type withElementType(Type type, Type elementType) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(elementType) : elementType;
}

static Value floatLike(ImplicitLocOpBuilder &b, Value like, float value) {
  return createScalarOrSplatConstant(b, b.getLoc(), like.getType(),
                                     APFloat(value));
}

static Value integerLike(ImplicitLocOpBuilder &b, Value like, int32_t value) {
  return createScalarOrSplatConstant(b, b.getLoc(), like.getType(),
                                     APInt(32, value, /*isSigned=*/true));
}

Value moe::convertFloat(ImplicitLocOpBuilder &b, Value value,
                        Type elementType) {
  if (getElementTypeOrSelf(value) == elementType)
    return value;
  if (!getElementTypeOrSelf(value).isF32())
    value = arith::ExtFOp::create(
        b, withElementType(value.getType(), b.getF32Type()), value);
  if (elementType.isF32())
    return value;
  return arith::TruncFOp::create(
      b, withElementType(value.getType(), elementType), value);
}

Value moe::createSigmoid(ImplicitLocOpBuilder &b, Value x) {
  Value one = floatLike(b, x, 1);
  Value exp = math::ExpOp::create(b, arith::NegFOp::create(b, x));
  return arith::DivFOp::create(b, one, arith::AddFOp::create(b, one, exp));
}

Value moe::createScore(ImplicitLocOpBuilder &b, ScoreFunction function,
                       Value logit) {
  assert(function != ScoreFunction::Softmax && "softmax takes a whole row");
  if (function == ScoreFunction::Sigmoid)
    return createSigmoid(b, logit);
  // As max(x, 0) + log(1 + exp(-|x|)), softplus cannot overflow.
  Value exp = math::ExpOp::create(
      b, arith::NegFOp::create(b, math::AbsFOp::create(b, logit)));
  Value ramp = arith::MaximumFOp::create(b, logit, floatLike(b, logit, 0));
  return math::SqrtOp::create(
      b, arith::AddFOp::create(b, ramp, math::Log1pOp::create(b, exp)));
}

Value moe::createRenormalized(ImplicitLocOpBuilder &b, Value weight, Value sum,
                              float epsilon, bool clamp) {
  Value zero = floatLike(b, sum, 0);
  Value least = floatLike(b, sum, epsilon);
  Value divisor = clamp ? Value(arith::MaximumFOp::create(b, sum, least))
                        : arith::AddFOp::create(b, sum, least);
  Value isZero =
      arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, divisor, zero);
  return arith::SelectOp::create(b, isZero, zero,
                                 arith::DivFOp::create(b, weight, divisor));
}

/// Flips the top bit of `bits`, and all others too where `sign` is negative.
static Value flipBits(ImplicitLocOpBuilder &b, Value bits, Value sign) {
  Value mask = arith::ShRSIOp::create(b, sign, integerLike(b, bits, 31));
  mask = arith::OrIOp::create(b, mask, integerLike(b, bits, INT32_MIN));
  return arith::XOrIOp::create(b, bits, mask);
}

Value moe::createRank(ImplicitLocOpBuilder &b, Value key) {
  // Adding +0 turns -0 into +0.
  Value bits = arith::BitcastOp::create(
      b, withElementType(key.getType(), b.getI32Type()),
      arith::AddFOp::create(b, key, floatLike(b, key, 0)));
  Value isNaN = arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, key, key);
  Value rank = flipBits(b, bits, bits);
  return arith::SelectOp::create(b, isNaN, integerLike(b, bits, 1), rank);
}

Value moe::createKeyOfRank(ImplicitLocOpBuilder &b, Value rank) {
  Value inverted = arith::XOrIOp::create(b, rank, integerLike(b, rank, -1));
  return arith::BitcastOp::create(
      b, withElementType(rank.getType(), b.getF32Type()),
      flipBits(b, rank, inverted));
}

Value moe::cloneScalarBody(OpBuilder &b, Region &body, ValueRange arguments) {
  IRMapping mapping;
  mapping.map(body.getArguments(), arguments);
  for (Operation &op : body.front().without_terminator())
    b.clone(op, mapping);
  return mapping.lookupOrDefault(body.front().getTerminator()->getOperand(0));
}

void moe::foldConstants(Operation &op, DenseMap<Value, Attribute> &known) {
  auto operands = llvm::map_to_vector(
      op.getOperands(), [&](Value operand) { return known.lookup(operand); });
  // A fold may change its op.
  OwningOpRef<Operation *> copy = op.clone();
  SmallVector<OpFoldResult> folded;
  if (failed(copy.get()->fold(operands, folded)))
    return;
  for (auto [result, value] : llvm::zip(op.getResults(), folded)) {
    Attribute constant = isa<Value>(value) ? known.lookup(cast<Value>(value))
                                           : cast<Attribute>(value);
    known[result] = constant;
  }
}

Value moe::halveDownTo(ImplicitLocOpBuilder &b, Value value, Value least) {
  constexpr int32_t kExponent = 0x7F800000;
  // Positive floats are ordered as their bits are, and NaN lies above them all.
  Value high = arith::BitcastOp::create(b, b.getI32Type(), value);
  Value low = arith::BitcastOp::create(b, b.getI32Type(), least);
  Value gap =
      arith::SubIOp::create(b, high, arith::MinUIOp::create(b, low, high));
  Value halvings = arith::AndIOp::create(
      b, gap, arith::ConstantIntOp::create(b, kExponent, 32));
  return arith::BitcastOp::create(b, b.getF32Type(),
                                  arith::SubIOp::create(b, high, halvings));
}
