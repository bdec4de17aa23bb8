//===- SizeBounds.cpp - The most that a buffer can need -------------------===//
//
// Interval arithmetic whose ends are IR values. A size may fall as the token
// count grows, as a remainder or a choice of schedules does, but its interval
// only widens with that of the count.
//
//===----------------------------------------------------------------------===//

#include "SizeBounds.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/DataLayoutInterfaces.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;

namespace {

/// Both ends are included, and are of type index. Null stands for unknown.
struct Interval {
  explicit operator bool() const { return low != nullptr; }

  Value low;
  Value high;
};

class IntervalBuilder {
public:
  IntervalBuilder(ImplicitLocOpBuilder &builder, Value tokenCount, Value limit,
                  Value rankLimit)
      : builder(builder), rankLimit(rankLimit) {
    known[tokenCount] = {getConstant(0).low, limit};
  }

  /// Has a stack of its own, since a sum over all ranks is a long chain.
  Interval find(Value size) {
    for (pending = {size}; !pending.empty();) {
      Value value = pending.back();
      size_t before = pending.size();
      Interval interval = known.contains(value) ? known[value] : compute(value);
      if (pending.size() == before)
        known[pending.pop_back_val()] = interval;
    }
    return known[size];
  }

  Interval getConstant(int64_t constant) {
    Value value = arith::ConstantIndexOp::create(builder, constant);
    return {value, value};
  }

  Interval multiply(Interval a, Interval b);

  /// For a function that never falls as either of its operands grows.
  template <typename Op>
  Interval applyRising(Interval a, Interval b) {
    if (!a || !b)
      return {};
    return {apply<Op>(a.low, b.low), apply<Op>(a.high, b.high)};
  }

  /// Drops the negative part, which no size has.
  Interval clampAtZero(Interval a) {
    if (!a || isNonNegative(a))
      return a;
    return applyRising<arith::MaxSIOp>(a, getConstant(0));
  }

private:
  /// For a value that is yet to be found, this has `find` try again after it.
  Interval get(Value value) {
    if (!known.contains(value))
      pending.push_back(value);
    return known.lookup(value);
  }

  template <typename Op>
  Value apply(Value a, Value b) {
    return builder.createOrFold<Op>(a, b);
  }

  static bool isNonNegative(Interval a) {
    return getConstantIntValue(a.low).value_or(-1) >= 0;
  }

  static bool isPositiveConstant(Interval a) {
    return a && getConstantIntValue(a.low).value_or(0) > 0 &&
           getConstantIntValue(a.low) == getConstantIntValue(a.high);
  }

  Interval join(Interval a, Interval b) {
    if (!a || !b)
      return {};
    return {apply<arith::MinSIOp>(a.low, b.low),
            apply<arith::MaxSIOp>(a.high, b.high)};
  }

  Interval subtract(Interval a, Interval b) {
    return applyRising<arith::SubIOp>(a, {b.high, b.low});
  }

  template <typename Op>
  Interval divide(Interval a, Interval b) {
    return isPositiveConstant(b) ? applyRising<Op>(a, b) : Interval();
  }

  /// The remainder that is never negative.
  Interval getRemainder(Interval divisor) {
    if (!isPositiveConstant(divisor))
      return {};
    return {getConstant(0).low, subtract(divisor, getConstant(1)).high};
  }

  Interval getPowerOfTwo(Value exponent) {
    int64_t constant = getConstantIntValue(exponent).value_or(-1);
    return constant >= 0 && constant < 63 ? getConstant(int64_t{1} << constant)
                                          : Interval();
  }

  template <typename Op>
  Interval reduce(AffineMap map, ValueRange operands) {
    Interval result = evaluate(map.getResult(0), map, operands);
    for (AffineExpr expr : map.getResults().drop_front())
      result = applyRising<Op>(result, evaluate(expr, map, operands));
    return result;
  }

  Interval evaluate(AffineExpr expr, AffineMap map, ValueRange operands);
  Interval computeBinary(Operation *op);
  Interval compute(Value value);

  ImplicitLocOpBuilder &builder;
  /// The most tokens that any rank has.
  Value rankLimit;
  DenseMap<Value, Interval> known;
  SmallVector<Value> pending;
};

} // namespace

Interval IntervalBuilder::multiply(Interval a, Interval b) {
  if (!a || !b)
    return {};
  if (isNonNegative(a) && isNonNegative(b))
    return applyRising<arith::MulIOp>(a, b);
  auto getProduct = [&](Value x, Value y) {
    Value product = apply<arith::MulIOp>(x, y);
    return Interval{product, product};
  };
  Interval result = getProduct(a.low, b.low);
  result = join(result, getProduct(a.low, b.high));
  result = join(result, getProduct(a.high, b.low));
  return join(result, getProduct(a.high, b.high));
}

Interval IntervalBuilder::evaluate(AffineExpr expr, AffineMap map,
                                   ValueRange operands) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return getConstant(constant.getValue());
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return get(operands[dim.getPosition()]);
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return get(operands[map.getNumDims() + symbol.getPosition()]);

  auto binary = cast<AffineBinaryOpExpr>(expr);
  Interval a = evaluate(binary.getLHS(), map, operands);
  Interval b = evaluate(binary.getRHS(), map, operands);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return applyRising<arith::AddIOp>(a, b);
  case AffineExprKind::Mul:
    return multiply(a, b);
  case AffineExprKind::FloorDiv:
    return divide<arith::FloorDivSIOp>(a, b);
  case AffineExprKind::CeilDiv:
    return divide<arith::CeilDivSIOp>(a, b);
  default:
    return getRemainder(b);
  }
}

Interval IntervalBuilder::computeBinary(Operation *op) {
  using namespace arith;
  Interval a = get(op->getOperand(0));
  Interval b = get(op->getOperand(1));
  if (!a || !b)
    return {};
  if (isa<AddIOp>(op))
    return applyRising<AddIOp>(a, b);
  if (isa<SubIOp>(op))
    return subtract(a, b);
  if (isa<MulIOp>(op))
    return multiply(a, b);
  if (isa<ShLIOp>(op))
    return multiply(a, getPowerOfTwo(op->getOperand(1)));

  // Signed and unsigned ops agree unless an operand is negative.
  if (isa<MinUIOp, MaxUIOp, DivUIOp, CeilDivUIOp, ShRUIOp, RemSIOp>(op) &&
      !(isNonNegative(a) && isNonNegative(b)))
    return {};
  if (isa<MinSIOp, MinUIOp>(op))
    return applyRising<MinSIOp>(a, b);
  // A constant is the more useful lower end, as its sign is known.
  if (isa<MaxSIOp>(op) && !isNonNegative(a) && isNonNegative(b))
    return {b.low, apply<MaxSIOp>(a.high, b.high)};
  if (isa<MaxSIOp, MaxUIOp>(op))
    return applyRising<MaxSIOp>(a, b);
  if (isa<DivSIOp, DivUIOp>(op))
    return divide<DivSIOp>(a, b);
  if (isa<CeilDivSIOp, CeilDivUIOp>(op))
    return divide<CeilDivSIOp>(a, b);
  if (isa<FloorDivSIOp>(op))
    return divide<FloorDivSIOp>(a, b);
  if (isa<ShRSIOp, ShRUIOp>(op))
    return divide<FloorDivSIOp>(a, getPowerOfTwo(op->getOperand(1)));
  if (isa<RemSIOp, RemUIOp>(op))
    return getRemainder(b);
  return {};
}

Interval IntervalBuilder::compute(Value value) {
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return getConstant(*constant);
  if (scf::ForOp loop = scf::getForInductionVarOwner(value))
    return join(get(loop.getLowerBound()), get(loop.getUpperBound()));
  Operation *op = value.getDefiningOp();
  if (!op)
    return {};

  return TypeSwitch<Operation *, Interval>(op)
      .Case<affine::AffineApplyOp, affine::AffineMinOp>([&](auto affineOp) {
        return reduce<arith::MinSIOp>(affineOp.getAffineMap(),
                                      op->getOperands());
      })
      .Case([&](affine::AffineMaxOp max) {
        return reduce<arith::MaxSIOp>(max.getMap(), max.getOperands());
      })
      .Case([&](arith::SelectOp select) {
        Interval chosen = get(select.getTrueValue());
        return join(chosen, get(select.getFalseValue()));
      })
      .Case([&](scf::IfOp branch) {
        unsigned index = cast<OpResult>(value).getResultNumber();
        Interval taken = get(branch.thenYield().getOperand(index));
        return join(taken, get(branch.elseYield().getOperand(index)));
      })
      .Case([&](moe::RankTokensOp) {
        return Interval{getConstant(0).low, rankLimit};
      })
      .Case([&](moe::ReadCountsOp) {
        return Interval{getConstant(0).low, getConstant(UINT32_MAX).high};
      })
      // Sizes are taken to fit the types that they are computed in.
      .Case<arith::IndexCastOp, arith::IndexCastUIOp, arith::ExtSIOp,
            arith::ExtUIOp, arith::TruncIOp>(
          [&](auto cast) { return get(cast.getIn()); })
      .Default([&](Operation *) {
        return op->getNumOperands() == 2 ? computeBinary(op) : Interval();
      });
}

/// Returns the largest token count at which `region` runs, if its parent is an
/// `scf.if` that says so.
static std::optional<int64_t> getTokenCap(Region *region, Value tokenCount) {
  using Predicate = arith::CmpIPredicate;
  auto ifOp = dyn_cast<scf::IfOp>(region->getParentOp());
  auto compare =
      ifOp ? ifOp.getCondition().getDefiningOp<arith::CmpIOp>() : nullptr;
  if (!compare || compare.getLhs() != tokenCount)
    return std::nullopt;
  int64_t constant = getConstantIntValue(compare.getRhs()).value_or(-1);
  Predicate predicate = compare.getPredicate();
  if (region == &ifOp.getElseRegion())
    predicate = arith::invertPredicate(predicate);
  if (predicate == Predicate::slt || predicate == Predicate::ult)
    --constant;
  else if (!llvm::is_contained({Predicate::sle, Predicate::ule, Predicate::eq},
                               predicate))
    return std::nullopt;
  return constant >= 0 ? std::optional(constant) : std::nullopt;
}

/// Returns the bytes that `alloc` takes if its dynamic sizes are 1.
static uint64_t getStaticBytes(memref::AllocOp alloc) {
  Type element = alloc.getType().getElementType();
  DataLayout layout = DataLayout::closest(alloc);
  uint64_t bytes = llvm::alignTo(layout.getTypeSize(element),
                                 layout.getTypeABIAlignment(element));
  for (int64_t size : alloc.getType().getShape())
    if (ShapedType::isStatic(size))
      bytes = llvm::SaturatingMultiply<uint64_t>(bytes, size);
  return bytes;
}

FailureOr<Value> moe::buildMaxBytes(ImplicitLocOpBuilder &builder,
                                    memref::AllocOp alloc, Value tokenCount,
                                    Value limit) {
  Value rankLimit = limit;
  for (Region *region = alloc->getParentRegion(); region;
       region = region->getParentRegion()) {
    if (std::optional<int64_t> cap = getTokenCap(region, tokenCount))
      limit = builder.createOrFold<arith::MinSIOp>(
          limit, arith::ConstantIndexOp::create(builder, *cap));
  }

  MemRefType type = alloc.getType();
  uint64_t staticBytes = getStaticBytes(alloc);
  // Within these, sizes add up without overflow at any token count.
  uint64_t maxBytes = uint64_t{1} << (type.hasStaticShape() ? 50 : 30);
  if (staticBytes > maxBytes)
    return emitError(alloc.getLoc())
           << "this " << type << " takes more than " << maxBytes << " bytes"
           << (type.hasStaticShape() ? "" : " a row");

  IntervalBuilder intervals(builder, tokenCount, limit, rankLimit);
  Interval bytes = intervals.getConstant(static_cast<int64_t>(staticBytes));
  for (Value size : alloc.getDynamicSizes()) {
    bytes =
        intervals.multiply(intervals.clampAtZero(intervals.find(size)), bytes);
    if (bytes)
      continue;
    InFlightDiagnostic error = emitError(alloc.getLoc());
    error << "the size of this " << type
          << " has no bound in terms of the token count";
    error.attachNote(size.getLoc()) << "the size is computed here";
    return error;
  }
  return bytes.high;
}
