//===- LinalgRules.cpp - The derivatives of linalg and tensor ops ---------===//

#include "ReverseSweep.h"
#include "ScalarRules.h"
#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moe;
using utils::IteratorType;

/// A weight that all rows read has a gradient for each row, before their sum.
constexpr int64_t kMaxSharedElements = 1 << 17;

namespace {
/// An element that a body takes from a tensor, as an operand or by itself.
struct Read {
  Value tensor, element;
  /// For each dimension: an expression of the loops, or a value of the body.
  SmallVector<std::variant<AffineExpr, Value>> indices;
};

/// Differentiates one result of a structured op. Each read gets a generic with
/// the op's loops. A dimension that no loop runs over gets one more, and only
/// the element at the read's index counts there.
class StructuredRule {
public:
  StructuredRule(ReverseSweep &sweep, OpResult result)
      : sweep(sweep), b(sweep.b), op(cast<linalg::LinalgOp>(result.getOwner())),
        result(result), gradient(sweep.take(result)),
        resultMap(op.getIndexingMapMatchingResult(result)),
        term(op.getBlock()->getTerminator()->getOperand(
            result.getResultNumber())) {}

  LogicalResult apply();

private:
  using Body = function_ref<Value(IRMapping &primal, ValueRange extra)>;

  LogicalResult takeReductionApart();
  FailureOr<SmallVector<Read>> findReads();
  Value sumOverLoops(ArrayRef<Value> extra, AffineMap map, Value zeros,
                     Body body);
  Value isResult(IRMapping &primal, Value element);
  FailureOr<Value> differentiate(const Read &read);

  ReverseSweep &sweep;
  ImplicitLocOpBuilder &b;
  linalg::LinalgOp op;
  OpResult result;
  Value gradient;
  AffineMap resultMap;
  /// What the body yields, or else offers to a maximum or minimum.
  Value term;
  /// If the reduction picks a term: how many equal it, and share its gradient.
  Value ties;
};
} // namespace

/// Adds what `body` gives at each point of the loops to `zeros`. It gets a copy
/// of the op's body, and the elements of `extra`, which lie as the result does.
Value StructuredRule::sumOverLoops(ArrayRef<Value> extra, AffineMap map,
                                   Value zeros, Body body) {
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  auto addInput = [&](Value input, AffineMap own) {
    inputs.push_back(input);
    maps.push_back(
        AffineMap::get(map.getNumDims(), 0, own.getResults(), b.getContext()));
  };
  SmallVector<OpOperand *> taken = op.getOpOperandsMatchingBBargs();
  for (OpOperand *operand : taken)
    addInput(operand->get(), op.getMatchingIndexingMap(operand));
  for (Value input : extra)
    addInput(input, resultMap);
  maps.push_back(map);
  auto iterators =
      llvm::map_to_vector(llvm::seq(map.getNumDims()), [&](unsigned loop) {
        return map.isFunctionOfDim(loop) ? IteratorType::parallel
                                         : IteratorType::reduction;
      });

  auto build = [&](OpBuilder &, Location, ValueRange in) {
    IRMapping primal;
    primal.map(op.getBlock()->getArguments(), in.take_front(taken.size()));
    for (Operation &step : op.getBlock()->without_terminator())
      b.clone(step, primal);
    Value sum = body(primal, in.drop_front(taken.size()));
    if (llvm::is_contained(iterators, IteratorType::reduction))
      sum = arith::AddFOp::create(b, in.back(), sum);
    linalg::YieldOp::create(b, sum);
  };
  return linalg::GenericOp::create(b, zeros.getType(), inputs, zeros, maps,
                                   iterators, build)
      .getResult(0);
}

Value StructuredRule::isResult(IRMapping &primal, Value element) {
  return arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ,
                               primal.lookupOrDefault(term), element);
}

/// Whether `value` is `sum` plus something that does not depend on `sum`.
static bool addsTo(Value value, Value sum) {
  SetVector<Operation *> dependents;
  getForwardSlice(sum, &dependents);
  auto isFree = [&](Value own) {
    return own != sum && !dependents.contains(own.getDefiningOp());
  };
  auto adds = [&](Value term, Value rest) {
    return isFree(term) && addsTo(rest, sum);
  };
  if (auto op = value.getDefiningOp<arith::AddFOp>())
    return adds(op.getLhs(), op.getRhs()) || adds(op.getRhs(), op.getLhs());
  if (auto op = value.getDefiningOp<arith::SubFOp>())
    return adds(op.getRhs(), op.getLhs());
  if (auto op = value.getDefiningOp<math::FmaOp>())
    return isFree(op.getA()) && adds(op.getB(), op.getC());
  if (auto op = value.getDefiningOp<arith::SelectOp>())
    return adds(op.getCondition(), op.getTrueValue()) &&
           addsTo(op.getFalseValue(), sum);
  return value == sum;
}

LogicalResult StructuredRule::takeReductionApart() {
  unsigned index = result.getResultNumber();
  Value initial = op.getDpsInits()[index];
  if (addsTo(term, op.getRegionOutputArgs()[index])) {
    sweep.add(initial, [&] { return gradient; });
    return success();
  }
  SmallVector<Operation *> combiners;
  term = matchReduction(op.getRegionOutputArgs(), index, combiners);
  if (!term || combiners.size() != 1 || sweep.isActive(initial) ||
      !isa<arith::MaximumFOp, arith::MaxNumFOp, arith::MinimumFOp,
           arith::MinNumFOp>(combiners[0]))
    return op.emitOpError()
           << "has no known derivative: a reduction must be a sum, "
              "or a maximum or minimum that starts at a constant";
  ties =
      sumOverLoops({result}, resultMap,
                   createZeros(b, withElement(result, b.getF32Type()), result),
                   [&](IRMapping &primal, ValueRange extra) {
                     return arith::UIToFPOp::create(b, b.getF32Type(),
                                                    isResult(primal, extra[0]));
                   });
  return success();
}

/// Returns the reads of active tensors.
FailureOr<SmallVector<Read>> StructuredRule::findReads() {
  SmallVector<Read> reads;
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    if (op.isDpsInit(operand) && op.getNumReductionLoops() > 0)
      continue;
    ArrayRef<AffineExpr> indices =
        op.getMatchingIndexingMap(operand).getResults();
    reads.push_back({operand->get(),
                     op.getMatchingBlockArgument(operand),
                     {indices.begin(), indices.end()}});
  }
  for (auto extract : op.getBlock()->getOps<tensor::ExtractOp>()) {
    reads.push_back({extract.getTensor(), extract, {}});
    for (Value index : extract.getIndices())
      if (auto loop = index.getDefiningOp<linalg::IndexOp>())
        reads.back().indices.push_back(b.getAffineDimExpr(loop.getDim()));
      else
        reads.back().indices.push_back(index);
  }
  llvm::erase_if(reads, [&](const Read &read) {
    return !sweep.isActive(read.tensor) || read.element.use_empty();
  });

  bool isUnderstood = llvm::all_of(reads, [](const Read &read) {
    return isa<TensorType>(read.tensor.getType()) &&
           isa<FloatType>(read.element.getType());
  });
  visitUsedValuesDefinedAbove(op->getRegions(), [&](OpOperand *use) {
    isUnderstood &= !sweep.isActive(use->get()) ||
                    (isa<tensor::ExtractOp>(use->getOwner()) &&
                     use->getOwner()->getParentOp() == op);
  });
  if (!isUnderstood ||
      !resultMap.isProjectedPermutation(/*allowZeroInResults=*/true))
    return op.emitOpError()
           << "has no known derivative: it must take floats from tensors "
              "in its own block, and write each result once";
  return reads;
}

FailureOr<Value> StructuredRule::differentiate(const Read &read) {
  auto type = cast<RankedTensorType>(read.tensor.getType());
  bool isShared = hasRows(result) && type.hasStaticShape();
  if (isShared && type.getNumElements() > kMaxSharedElements)
    return op.emitOpError()
           << "reads " << type << ", but a weight of more than "
           << kMaxSharedElements
           << " elements gets a gradient only from moe ops";

  SmallVector<int64_t> shape(type.getShape()),
      ranges = op.getStaticLoopRanges();
  SmallVector<AffineExpr> place;
  if (isShared) {
    shape.insert(shape.begin(), ShapedType::kDynamic);
    place.push_back(resultMap.getResult(0));
  }
  SmallVector<std::variant<AffineExpr, Value>> searched;
  for (auto [index, size] : llvm::zip_equal(read.indices, type.getShape())) {
    const auto *expr = std::get_if<AffineExpr>(&index);
    auto loop = expr ? dyn_cast<AffineDimExpr>(*expr) : nullptr;
    if (loop && ranges[loop.getPosition()] == size &&
        !llvm::is_contained(place, loop)) {
      place.push_back(loop);
      continue;
    }
    if (ShapedType::isDynamic(size))
      return op.emitOpError()
             << "has no known derivative: it reads the rows of other tokens";
    place.push_back(b.getAffineDimExpr(ranges.size() + searched.size()));
    searched.push_back(index);
  }

  FailureOr<Value> own;
  auto body = [&](IRMapping &primal, ValueRange extra) -> Value {
    Value zero = arith::ConstantOp::create(b, b.getF32FloatAttr(0));
    Value seed = castFloat(b, extra[0], b.getF32Type());
    if (ties)
      seed = arith::SelectOp::create(b, isResult(primal, extra[1]),
                                     arith::DivFOp::create(b, seed, extra[2]),
                                     zero);
    own =
        differentiateBody(b, *op.getBlock(), primal, read.element, term, seed);
    Value value = succeeded(own) && *own ? *own : zero;
    auto loops = llvm::map_to_vector(
        llvm::seq(ranges.size() + searched.size()),
        [&](size_t loop) -> Value { return linalg::IndexOp::create(b, loop); });
    for (auto [index, loop] :
         llvm::zip_equal(searched, ArrayRef(loops).drop_front(ranges.size()))) {
      const auto *expr = std::get_if<AffineExpr>(&index);
      Value wanted =
          expr ? affine::expandAffineExpr(b, b.getLoc(), *expr, loops, {})
               : primal.lookupOrDefault(std::get<Value>(index));
      value = arith::SelectOp::create(
          b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq, loop, wanted),
          value, zero);
    }
    return value;
  };
  Value sums = sumOverLoops(
      ties ? SmallVector<Value>{gradient, result, ties}
           : SmallVector<Value>{gradient},
      AffineMap::get(ranges.size() + searched.size(), 0, place, b.getContext()),
      createZeros(b, RankedTensorType::get(shape, b.getF32Type()),
                  isShared ? result : read.tensor),
      body);
  if (failed(own) || !*own)
    return own;
  if (!isShared)
    return sums;
  return sweep.sumRows(
      reshape(b, sums, {ShapedType::kDynamic, type.getNumElements()}),
      read.tensor, /*byExpert=*/false);
}

LogicalResult StructuredRule::apply() {
  if (!gradient)
    return success();
  FailureOr<SmallVector<Read>> reads = findReads();
  if (failed(reads) ||
      (op.getNumReductionLoops() > 0 && failed(takeReductionApart())))
    return failure();
  for (const Read &read : *reads) {
    FailureOr<Value> own = differentiate(read);
    if (failed(own))
      return failure();
    sweep.add(read.tensor, [&] { return *own; });
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Ops that move elements
//===----------------------------------------------------------------------===//

static void transposeConcat(ReverseSweep &sweep, tensor::ConcatOp op,
                            Value gradient) {
  ImplicitLocOpBuilder &b = sweep.b;
  SmallVector<OpFoldResult> offsets(op.getRank(), b.getIndexAttr(0));
  SmallVector<OpFoldResult> strides(op.getRank(), b.getIndexAttr(1));
  int64_t first = 0;
  for (Value input : op.getInputs()) {
    offsets[op.getDim()] = b.getIndexAttr(first);
    sweep.add(input, [&] {
      return tensor::ExtractSliceOp::create(
          b, gradient, offsets, tensor::getMixedSizes(b, b.getLoc(), input),
          strides);
    });
    first += cast<ShapedType>(input.getType()).getDimSize(op.getDim());
  }
}

/// Returns false for an op that it does not know.
static bool transposeMove(ReverseSweep &sweep, Operation *op, Value gradient) {
  using namespace tensor;
  ImplicitLocOpBuilder &b = sweep.b;
  auto getType = [&](Value value) {
    return withElement(value, getElementTypeOrSelf(gradient));
  };
  auto createZerosLike = [&](Value value) {
    return createZeros(b, getType(value), value);
  };
  auto insert = [&](auto slice, Value part, Value whole) -> Value {
    return InsertSliceOp::create(b, part, whole, slice.getMixedOffsets(),
                                 slice.getMixedSizes(),
                                 slice.getMixedStrides());
  };
  if (auto slice = dyn_cast<ExtractSliceOp>(op)) {
    sweep.add(slice.getSource(), [&] {
      return insert(slice, gradient, createZerosLike(slice.getSource()));
    });
  } else if (auto slice = dyn_cast<InsertSliceOp>(op)) {
    sweep.add(slice.getDest(), [&] {
      return insert(slice, createZerosLike(slice.getSource()), gradient);
    });
    sweep.add(slice.getSource(), [&] {
      return ExtractSliceOp::create(
          b, getType(slice.getSource()), gradient, slice.getMixedOffsets(),
          slice.getMixedSizes(), slice.getMixedStrides());
    });
  } else if (auto concat = dyn_cast<ConcatOp>(op);
             concat && !concat.getType().isDynamicDim(concat.getDim())) {
    transposeConcat(sweep, concat, gradient);
  } else if (isa<CollapseShapeOp, ExpandShapeOp>(op) &&
             (getType(gradient).hasStaticShape() ||
              getRowAccess(op) == RowAccess::Own)) {
    Value source = op->getOperand(0);
    sweep.add(source,
              [&] { return reshape(b, gradient, getType(source).getShape()); });
  } else {
    return false;
  }
  return true;
}

LogicalResult moe::differentiateUpstreamOp(ReverseSweep &sweep, Operation *op) {
  if (isa<linalg::LinalgOp>(op))
    return success(llvm::all_of(op->getResults(), [&](OpResult result) {
      return succeeded(StructuredRule(sweep, result).apply());
    }));
  if (!isa<tensor::TensorDialect>(op->getDialect()) ||
      !transposeMove(sweep, op, sweep.take(op->getResult(0))))
    return op->emitOpError() << "has no known derivative";
  return success();
}
