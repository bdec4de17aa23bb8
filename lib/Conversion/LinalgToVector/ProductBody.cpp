//===- ProductBody.cpp - A product's factors, on vectors ------------------===//

#include "ProductBody.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace mlir::moe;

static bool contains(unsigned loops, ProductBody::Loop loop) {
  return (loops & (1U << loop)) != 0;
}

/// Returns the constant by which `step` divides the depth's index, or 0.
static int64_t getBlockDepth(Operation *step) {
  auto block = dyn_cast<arith::DivUIOp>(step);
  auto index =
      block ? block.getLhs().getDefiningOp<linalg::IndexOp>() : nullptr;
  if (!index || index.getDim() != ProductBody::kDepth)
    return 0;
  return getConstantIntValue(block.getRhs()).value_or(0);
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
  if (int64_t size = getBlockDepth(step); size != 0 && size % lanes == 0) {
    blockDepth = std::gcd(blockDepth, size);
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

std::optional<ProductBody> ProductBody::match(linalg::LinalgOp op,
                                              int64_t lanes) {
  auto onlyReads = [](Operation &step) {
    return isMemoryEffectFree(&step) || isa<memref::LoadOp>(step);
  };
  // Factors are followed by recursion.
  constexpr size_t kMaxSteps = 128;
  if (!llvm::hasNItemsOrLess(*op.getBlock(), kMaxSteps) ||
      op.getNumLoops() != 3 || op.getNumDpsInits() != 1 ||
      !op.hasOnlyProjectedPermutations() ||
      !llvm::all_of(*op.getBlock(), onlyReads))
    return std::nullopt;

  ProductBody body;
  body.op = op;
  body.lanes = lanes;
  for (OpOperand *input : op.getDpsInputOperands()) {
    SmallVector<unsigned> loops = body.getLoops(*input);
    if (loops.size() == 2 && llvm::is_contained(loops, kColumn) &&
        llvm::is_contained(loops, kDepth)) {
      body.weights = input->get();
      body.laneLoop = static_cast<Loop>(loops.back());
    }
  }
  OpOperand &result = *op.getDpsInitOperand(0);
  bool hasStaticDepth = ShapedType::isStatic(op.getStaticLoopRanges().back());
  if (!body.weights || (!hasStaticDepth && body.laneLoop == kDepth) ||
      !getElementTypeOrSelf(result.get()).isF32() ||
      body.getLoops(result) != SmallVector<unsigned>{kRow, kColumn} ||
      !cast<MemRefType>(result.get().getType()).isLastDimUnitStride() ||
      failed(body.addTerms(op.getBlock()->getTerminator()->getOperand(0))) ||
      (!hasStaticDepth && body.blockDepth != 0))
    return std::nullopt;
  return body;
}

bool ProductBody::multipliesPairs() const {
  auto isBF16 = [](Value factor) {
    auto widened = factor.getDefiningOp<arith::ExtFOp>();
    return widened && widened.getIn().getType().isBF16();
  };
  return laneLoop == kDepth && blockDepth == 0 && lanes == kAVX512Lanes &&
         llvm::all_of(terms, [&](Term term) {
           return isBF16(term.rowFactor) && isBF16(term.columnFactor);
         });
}

Value ProductBody::factorOutScale() {
  if (terms.size() != 1 || laneLoop != kDepth)
    return nullptr;
  auto product = terms.front().columnFactor.getDefiningOp<arith::MulFOp>();
  if (!product || contains(*findLoops(product.getRhs()), kDepth))
    return nullptr;
  terms.front().columnFactor = product.getLhs();
  return product.getRhs();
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
  if (int64_t size = getBlockDepth(step); size != 0 && size % lanes == 0)
    operands.front() = point.block;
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

static bool isNibble(Value value) {
  auto mask = value.getDefiningOp<arith::AndIOp>();
  return mask &&
         (mask.getType().isInteger(16) || mask.getType().isInteger(32)) &&
         getConstantIntValue(mask.getRhs()) == kAVX512Lanes - 1;
}

/// Collects the nibbles and inputs through which `value` differs among lanes.
void ProductBody::findVaryingInputs(Value value, SetVector<Value> &inputs) {
  SetVector<Value> seen;
  seen.insert(value);
  for (size_t i = 0; i < seen.size(); ++i) {
    Value next = seen[i];
    if (!contains(findLoops(next).value_or(0), laneLoop))
      continue;
    if (isNibble(next) || !next.getDefiningOp())
      inputs.insert(next);
    else
      seen.insert_range(next.getDefiningOp()->getOperands());
  }
}

Value ProductBody::lookUp(ImplicitLocOpBuilder &b, Value factor, Point &point) {
  SetVector<Value> inputs;
  findVaryingInputs(factor, inputs);
  if (inputs.size() != 1 || !isNibble(inputs.front()) ||
      point.lanes > kAVX512Lanes)
    return evaluate(b, factor, point);

  Point all = {point.indices, kAVX512Lanes, point.block};
  Type type = inputs.front().getType();
  SmallVector<Attribute> values;
  for (int64_t value : llvm::seq(kAVX512Lanes))
    values.push_back(b.getIntegerAttr(type, value));
  all.known.map(inputs.front(),
                arith::ConstantOp::create(
                    b, DenseElementsAttr::get(
                           VectorType::get(kAVX512Lanes, type), values)));
  Value table = evaluate(b, factor, all);
  Value codes = evaluate(b, inputs.front(), point);
  if (!type.isInteger(32))
    codes = arith::ExtUIOp::create(
        b, VectorType::get(point.lanes, b.getI32Type()), codes);
  auto resize = [&](Value vector, int64_t from, int64_t to) {
    return b.createOrFold<vector::ShuffleOp>(
        vector, vector, llvm::map_to_vector(llvm::seq(to), [&](int64_t i) {
          return i % from;
        }));
  };
  Value found =
      LLVM::CallIntrinsicOp::create(
          b, table.getType(), b.getStringAttr("llvm.x86.avx512.permvar.sf.512"),
          {table, resize(codes, point.lanes, kAVX512Lanes)})
          .getResults();
  return resize(found, kAVX512Lanes, point.lanes);
}
