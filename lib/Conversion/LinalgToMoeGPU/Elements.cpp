//===- Elements.cpp - One element of a tensor -----------------------------===//

#include "Elements.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moegpu;
using Values = KernelBuilder::Values;

static ArrayRef<int64_t> getShape(Value value) {
  return cast<ShapedType>(value.getType()).getShape();
}

static AffineMap getResultMap(linalg::LinalgOp op) {
  return op.getIndexingMapsArray().back();
}

SmallVector<unsigned> moegpu::getReducedLoops(linalg::LinalgOp op) {
  AffineMap map = getResultMap(op);
  return llvm::filter_to_vector(
      llvm::seq(op.getNumLoops()),
      [&](unsigned loop) { return !map.isFunctionOfDim(loop); });
}

//===----------------------------------------------------------------------===//
// Indices and loads
//===----------------------------------------------------------------------===//

static SmallVector<void *> getKey(Value value, ArrayRef<Value> indices) {
  SmallVector<void *> key = {value.getAsOpaquePointer()};
  for (Value index : indices)
    key.push_back(index.getAsOpaquePointer());
  return key;
}

Value ElementEmitter::getScalar(OpFoldResult scalar) {
  if (auto constant = dyn_cast<Attribute>(scalar))
    return b.index(cast<IntegerAttr>(constant).getInt());
  return capture(cast<Value>(scalar));
}

Indices ElementEmitter::createRun(Int first, int64_t count) {
  Indices run;
  for (int64_t lane = 0; lane < count; ++lane) {
    run.push_back(lane == 0 ? first : first + lane);
    runs[run.back()] = {first, count, lane};
  }
  return run;
}

/// Returns `index + distance`, which stays part of a run if that stays aligned.
Value ElementEmitter::shift(Value index, int64_t distance) {
  if (distance == 0)
    return index;
  auto add = [&](Value value) {
    Value &sum = known[{
        value.getAsOpaquePointer(),
        const_cast<void *>(b.getIndexAttr(distance).getAsOpaquePointer())}];
    return sum = sum ? sum : b(value) + distance;
  };
  Value shifted = add(index);
  if (RunLane run = runs.lookup(index); run.first && distance % run.count == 0)
    runs[shifted] = {add(run.first), run.count, run.lane};
  return shifted;
}

Indices ElementEmitter::delinearize(Int index, ArrayRef<int64_t> shape) {
  Indices indices;
  int64_t stride = ShapedType::getNumElements(shape);
  for (int64_t size : shape) {
    bool isOutermost = stride == ShapedType::getNumElements(shape);
    stride /= size;
    Int own = stride == 1 ? index : index / stride;
    indices.push_back(size == 1 ? zero : isOutermost ? own : own % size);
  }
  return indices;
}

Value ElementEmitter::load(Value buffer, Indices indices) {
  auto asInts = [&] { return llvm::map_to_vector(indices, std::ref(b)); };
  RunLane run = indices.empty() ? RunLane() : runs.lookup(indices.back());
  if (run.count < 2 || getShape(buffer).back() % run.count != 0 ||
      !canFormVector(getElementTypeOrSelf(buffer)))
    return b.load(buffer, asInts());
  indices.back() = run.first;
  Value &vector = known[getKey(buffer, indices)];
  if (!vector)
    vector = b.loadVector(run.count, buffer, asInts());
  return vector::ExtractOp::create(b, vector, run.lane);
}

void ElementEmitter::remember(Value tensor, const Indices &indices,
                              Value element) {
  known[getKey(tensor, indices)] = element;
}

Value ElementEmitter::getElement(Value tensor, Indices indices) {
  if (!isa<ShapedType>(tensor.getType()))
    return capture(tensor);
  for (auto [index, size] : llvm::zip_equal(indices, getShape(tensor)))
    index = size == 1 ? zero : index;
  if (auto found = known.find(getKey(tensor, indices)); found != known.end())
    return found->second;
  Value buffer = findBuffer(tensor);
  Value element =
      buffer ? load(buffer, indices) : compute(cast<OpResult>(tensor), indices);
  remember(tensor, indices, element);
  return element;
}

Value ElementEmitter::choose(Value condition, function_ref<Value()> then,
                             function_ref<Value()> otherwise) {
  return b.whenOr(
      condition, [&] { return inScope(then); },
      [&] { return inScope(otherwise); });
}

//===----------------------------------------------------------------------===//
// Bodies
//===----------------------------------------------------------------------===//

/// Returns what `body` yields. Its uses of tensors become their elements.
Values ElementEmitter::inlineBody(Block &body, ValueRange arguments,
                                  ArrayRef<Value> loops) {
  IRMapping mapping;
  mapping.map(body.getArguments(), arguments);
  visitUsedValuesDefinedAbove(*body.getParent(), [&](OpOperand *use) {
    if (!isa<TensorType>(use->get().getType()))
      mapping.map(use->get(), capture(use->get()));
  });
  auto find = [&](Value value) { return mapping.lookupOrDefault(value); };
  auto resolve = [&](Operation *op) -> Value {
    if (auto index = dyn_cast<linalg::IndexOp>(op))
      return loops[index.getDim()];
    auto extract = dyn_cast<tensor::ExtractOp>(op);
    return extract
               ? getElement(extract.getTensor(),
                            llvm::map_to_vector<4>(extract.getIndices(), find))
               : Value();
  };
  for (Operation &op : body.without_terminator()) {
    if (Value value = resolve(&op)) {
      mapping.map(op.getResult(0), value);
      continue;
    }
    Operation *clone = b.clone(op, mapping);
    OpBuilder::InsertionGuard guard(b);
    clone->walk([&](Operation *inner) {
      b.setInsertionPoint(inner);
      if (Value value = inScope([&] { return resolve(inner); })) {
        inner->getResult(0).replaceAllUsesWith(value);
        inner->erase();
      }
    });
  }
  return llvm::map_to_vector(body.getTerminator()->getOperands(), find);
}

Indices ElementEmitter::findLoops(linalg::LinalgOp op,
                                  ArrayRef<Value> resultIndices) {
  Indices loops(op.getNumLoops());
  for (auto [expr, index] :
       llvm::zip_equal(getResultMap(op).getResults(), resultIndices))
    if (auto loop = dyn_cast<AffineDimExpr>(expr))
      loops[loop.getPosition()] = index;
  return loops;
}

Values ElementEmitter::applyBody(linalg::LinalgOp op, ArrayRef<Value> loops,
                                 ValueRange accumulators) {
  Values arguments;
  for (OpOperand *input : op.getDpsInputOperands()) {
    Indices indices;
    for (AffineExpr expr : op.getMatchingIndexingMap(input).getResults())
      indices.push_back(
          affine::expandAffineExpr(b, b.getLoc(), expr, loops, {}));
    arguments.push_back(getElement(input->get(), indices));
  }
  // A named op's body may not take its outputs.
  llvm::append_range(arguments, accumulators);
  arguments.truncate(op.getBlock()->getNumArguments());
  return inlineBody(*op.getBlock(), arguments, loops);
}

/// Any reduction runs here in its own order, in one thread.
Value ElementEmitter::computeLinalg(linalg::LinalgOp op, OpResult result,
                                    const Indices &indices) {
  Indices loops = findLoops(op, indices);
  Values results = llvm::map_to_vector(
      op.getDpsInits(), [&](Value init) { return getElement(init, indices); });
  SmallVector<unsigned> reduced = getReducedLoops(op);
  SmallVector<int64_t> sizes = llvm::map_to_vector(
      reduced, [&](unsigned loop) { return op.getStaticLoopRanges()[loop]; });
  auto step = [&](Int count, ValueRange carried) {
    for (auto [loop, index] :
         llvm::zip_equal(reduced, delinearize(count, sizes)))
      loops[loop] = index;
    return inScope([&] { return applyBody(op, loops, carried); });
  };
  if (reduced.empty())
    results = applyBody(op, loops, results);
  else if (int64_t steps = ShapedType::getNumElements(sizes))
    results = b.fold(b.index(0), steps, 1, results, step);
  for (auto [tensor, element] : llvm::zip_equal(op->getResults(), results))
    remember(tensor, indices, element);
  return results[result.getResultNumber()];
}

Value ElementEmitter::computeMap(MapOp op, const Indices &indices) {
  int64_t width = moe::getWidth(op.getOutput());
  Values arguments;
  for (Value input : op.getInputs()) {
    Indices columns = {indices[1]};
    if (countArguments(input, op.getGating(), width) == 2) {
      bool isStacked = op.getGating() == moe::Gating::Stacked;
      Value gate = isStacked ? indices[1] : b(indices[1]) * 2;
      columns = {gate, shift(gate, isStacked ? width : 1)};
    }
    for (Value column : columns) {
      Indices own =
          moe::hasRows(input) ? Indices{indices[0], column} : Indices{column};
      arguments.push_back(
          moe::convertFloat(b, getElement(input, own), b.getF32Type()));
    }
  }
  return moe::convertFloat(b, moe::cloneScalarBody(b, op.getBody(), arguments),
                           getElementTypeOrSelf(op.getOutput()));
}

//===----------------------------------------------------------------------===//
// Moving elements
//===----------------------------------------------------------------------===//

Value ElementEmitter::computeReshape(Value source, Value result,
                                     const Indices &indices) {
  // A row stays that row, and only what lies within it is numbered anew.
  size_t rows = moe::hasRows(result);
  Value place;
  for (auto [index, size] :
       llvm::drop_begin(llvm::zip_equal(indices, getShape(result)), rows))
    if (size != 1)
      place = place ? b(place) * size + b(index) : index;
  Indices own(ArrayRef(indices).take_front(rows));
  own.append(
      delinearize(b(place ? place : zero), getShape(source).drop_front(rows)));
  return getElement(source, own);
}

Value ElementEmitter::computeSlice(tensor::ExtractSliceOp op,
                                   const Indices &indices) {
  Indices own;
  const Value *next = indices.begin();
  for (auto [dim, offset, stride] :
       llvm::enumerate(op.getMixedOffsets(), op.getMixedStrides())) {
    Value index = op.getDroppedDims()[dim] ? zero : *next++;
    if (!isOneInteger(stride))
      index = b(index) * b(getScalar(stride));
    std::optional<int64_t> constant = getConstantIntValue(offset);
    own.push_back(constant ? shift(index, *constant)
                           : b(index) + b(getScalar(offset)));
  }
  return getElement(op.getSource(), own);
}

/// `indices` count from the start of the `first` input.
Value ElementEmitter::computeConcat(tensor::ConcatOp op, Indices indices,
                                    size_t first) {
  Value input = op.getInputs()[first];
  if (first + 1 == op.getInputs().size())
    return getElement(input, indices);
  int64_t size = getShape(input)[op.getDim()];
  Value &index = indices[op.getDim()];
  return choose(
      b(index) < size, [&] { return getElement(input, indices); },
      [&] {
        index = b(index) - size;
        return computeConcat(op, indices, first + 1);
      });
}

/// Returns the element of `source` if that covers `indices`, where it lies as a
/// slice does.
Value ElementEmitter::computeOverlay(Value source,
                                     ArrayRef<OpFoldResult> offsets,
                                     ArrayRef<int64_t> sizes,
                                     ArrayRef<OpFoldResult> strides,
                                     const Indices &indices,
                                     function_ref<Value()> background) {
  Int isCovered = b.constant(b.getI1Type(), 1);
  Indices own;
  ArrayRef<int64_t> shape = getShape(source);
  for (auto [index, offset, size, stride] :
       llvm::zip_equal(indices, offsets, sizes, strides)) {
    Int place = b(index);
    if (ShapedType::isStatic(size)) {
      // Unsigned, a place before the slice is far beyond it.
      Int distance = place - b(getScalar(offset)), step = b(getScalar(stride));
      place = distance / step;
      isCovered = isCovered & (place < size) & (distance % step == 0);
    }
    if (own.size() < shape.size() && shape[own.size()] == size)
      own.push_back(place);
  }
  return choose(isCovered, [&] { return getElement(source, own); }, background);
}

Value ElementEmitter::compute(OpResult result, const Indices &indices) {
  using namespace tensor;
  return TypeSwitch<Operation *, Value>(result.getOwner())
      .Case([&](linalg::LinalgOp op) {
        return computeLinalg(op, result, indices);
      })
      .Case([&](MapOp op) { return computeMap(op, indices); })
      .Case([&](arith::ConstantOp op) {
        return arith::ConstantOp::create(
            b,
            cast<SplatElementsAttr>(op.getValue()).getSplatValue<TypedAttr>());
      })
      .Case([&](EmptyOp) { return b.zero(getElementTypeOrSelf(result)); })
      .Case([&](SplatOp op) { return capture(op.getInput()); })
      .Case([&](GenerateOp op) {
        return inlineBody(op.getBody().front(), indices).front();
      })
      .Case<CastOp, CollapseShapeOp, ExpandShapeOp>([&](auto op) {
        return computeReshape(op->getOperand(0), result, indices);
      })
      .Case([&](ExtractSliceOp op) { return computeSlice(op, indices); })
      .Case([&](ConcatOp op) { return computeConcat(op, indices); })
      .Case([&](InsertSliceOp op) {
        return computeOverlay(
            op.getSource(), op.getMixedOffsets(), op.getStaticSizes(),
            op.getMixedStrides(), indices,
            [&] { return getElement(op.getDest(), indices); });
      })
      .Case([&](PadOp op) {
        SmallVector<OpFoldResult> ones(indices.size(), b.getIndexAttr(1));
        return computeOverlay(
            op.getSource(), op.getMixedLowPad(), getShape(op.getSource()), ones,
            indices, [&] {
              return inlineBody(op.getRegion().front(), indices).front();
            });
      })
      .DefaultUnreachable("no kernel holds such an op");
}
