//===- ProductBody.cpp - A product's factors, on vectors ------------------===//

#include "ProductBody.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::moe;

static bool contains(unsigned loops, ProductBody::Loop loop) {
  return (loops & (1U << loop)) != 0;
}

/// Returns the loop that indexes each dimension of `input`.
SmallVector<unsigned> ProductBody::getLoops(OpOperand &input) {
  return llvm::map_to_vector(
      op.getMatchingIndexingMap(&input).getResults(),
      [](AffineExpr dim) { return cast<AffineDimExpr>(dim).getPosition(); });
}

/// Returns true if the lanes of `input` are adjacent, or all the same.
bool ProductBody::isStreamable(OpOperand &input) {
  auto type = dyn_cast<MemRefType>(input.get().getType());
  SmallVector<unsigned> loops = getLoops(input);
  return type && type.getElementType().isIntOrFloat() &&
         type.getElementTypeBitWidth() % 8 == 0 &&
         (!llvm::is_contained(loops, laneLoop) ||
          (loops.back() == laneLoop && type.isLastDimUnitStride()));
}

/// Returns a bit for each loop along which `value` varies, or nothing if it
/// cannot be computed on vectors.
std::optional<unsigned> ProductBody::findLoops(Value value) {
  if (!knownLoops.contains(value))
    knownLoops.insert({value, computeLoops(value)});
  return knownLoops.at(value);
}

std::optional<unsigned> ProductBody::computeLoops(Value value) {
  if (!isInside(value))
    return 0;
  unsigned loops = 0;
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    OpOperand *input = op.getMatchingOpOperand(argument);
    if (!op.isDpsInput(input) || !isStreamable(*input))
      return std::nullopt;
    for (unsigned loop : getLoops(*input))
      loops |= 1U << loop;
    return loops;
  }

  Operation *step = value.getDefiningOp();
  if (auto index = dyn_cast<linalg::IndexOp>(step))
    return index.getDim() == laneLoop ? std::optional<unsigned>()
                                      : 1U << index.getDim();
  // Lanes start at a multiple of their number, so they share a block.
  if (auto block = dyn_cast<arith::DivUIOp>(step)) {
    auto index = block.getLhs().getDefiningOp<linalg::IndexOp>();
    if (index && index.getDim() == kDepth &&
        getConstantIntValue(block.getRhs()).value_or(1) % kLanes == 0)
      return 0;
  }
  for (Value operand : step->getOperands()) {
    std::optional<unsigned> found = findLoops(operand);
    if (!found)
      return std::nullopt;
    loops |= *found;
  }
  if (step->getNumRegions() != 0 ||
      (contains(loops, laneLoop) && !step->hasTrait<OpTrait::Vectorizable>()))
    return std::nullopt;
  return loops;
}

LogicalResult ProductBody::addTerms(Value sum) {
  if (sum == op.getRegionOutputArgs().front())
    return success();
  auto add = sum.getDefiningOp<arith::AddFOp>();
  if (!add || failed(addTerms(add.getLhs())))
    return failure();
  auto product = add.getRhs().getDefiningOp<arith::MulFOp>();
  if (!product)
    return failure();
  std::optional<unsigned> lhs = findLoops(product.getLhs());
  std::optional<unsigned> rhs = findLoops(product.getRhs());
  terms.push_back({product.getLhs(), product.getRhs()});
  return success(lhs && rhs && !contains(*lhs, kColumn) &&
                 !contains(*rhs, kRow));
}

std::optional<ProductBody> ProductBody::match(linalg::LinalgOp op) {
  auto onlyReads = [](Operation &step) {
    return isMemoryEffectFree(&step) || isa<memref::LoadOp>(step);
  };
  // Factors are followed by recursion.
  constexpr size_t kMaxSteps = 128;
  if (!llvm::hasNItemsOrLess(*op.getBlock(), kMaxSteps) ||
      op.getNumLoops() != 3 || op.getNumDpsInits() != 1 ||
      !op.hasOnlyProjectedPermutations() ||
      ShapedType::isDynamic(op.getStaticLoopRanges().back()) ||
      !llvm::all_of(*op.getBlock(), onlyReads))
    return std::nullopt;

  ProductBody body;
  body.op = op;
  for (OpOperand *input : op.getDpsInputOperands()) {
    SmallVector<unsigned> loops = body.getLoops(*input);
    if (loops.size() == 2 && llvm::is_contained(loops, kColumn) &&
        llvm::is_contained(loops, kDepth)) {
      body.weights = input->get();
      body.laneLoop = static_cast<Loop>(loops.back());
    }
  }
  OpOperand &result = *op.getDpsInitOperand(0);
  if (!body.weights || !getElementTypeOrSelf(result.get()).isF32() ||
      body.getLoops(result) != SmallVector<unsigned>{kRow, kColumn} ||
      !body.isStreamable(result) ||
      failed(body.addTerms(op.getBlock()->getTerminator()->getOperand(0))))
    return std::nullopt;
  return body;
}

static Value toVector(ImplicitLocOpBuilder &b, Value value, int64_t lanes) {
  if (isa<VectorType>(value.getType()))
    return value;
  return vector::BroadcastOp::create(b, VectorType::get(lanes, value.getType()),
                                     value);
}

/// Gives a scalar for a value that is the same in every lane.
Value ProductBody::compute(ImplicitLocOpBuilder &b, Value value, Point &point) {
  if (!isInside(value) || point.known.contains(value))
    return point.known.lookupOrDefault(value);

  if (auto argument = dyn_cast<BlockArgument>(value)) {
    OpOperand &input = *op.getMatchingOpOperand(argument);
    SmallVector<unsigned> loops = getLoops(input);
    SmallVector<Value> indices = llvm::map_to_vector(
        loops, [&](unsigned loop) { return point.indices[loop]; });
    auto type = VectorType::get(point.lanes, value.getType());
    point.known.map(
        value,
        llvm::is_contained(loops, laneLoop)
            ? Value(vector::LoadOp::create(b, type, input.get(), indices))
            : memref::LoadOp::create(b, input.get(), indices));
    return point.known.lookup(value);
  }
  Operation *step = value.getDefiningOp();
  if (auto index = dyn_cast<linalg::IndexOp>(step))
    return point.indices[index.getDim()];

  SmallVector<Value> operands = llvm::map_to_vector(
      step->getOperands(), [&](Value in) { return compute(b, in, point); });
  bool varies = llvm::any_of(
      operands, [](Value in) { return isa<VectorType>(in.getType()); });
  if (varies)
    for (Value &operand : operands)
      operand = toVector(b, operand, point.lanes);
  Operation *copy = b.clone(*step, point.known);
  copy->setOperands(operands);
  if (varies)
    for (Value result : copy->getResults())
      result.setType(VectorType::get(point.lanes, result.getType()));
  return point.known.lookup(value);
}

Value ProductBody::evaluate(ImplicitLocOpBuilder &b, Value factor,
                            Point &point) {
  return toVector(b, compute(b, factor, point), point.lanes);
}
