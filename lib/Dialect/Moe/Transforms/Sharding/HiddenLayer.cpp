//===- HiddenLayer.cpp - The columns that ranks share out -----------------===//

#include "HiddenLayer.h"

#include "Weights.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "moe/Codegen/Common/Tables.h"

using namespace mlir;
using namespace mlir::moe;

static ColumnUse getColumnUse(OpOperand &use) {
  return cast<RowsOpInterface>(use.getOwner()).getColumnUse(use);
}

/// Returns how many runs of an operand's columns make one of the result's.
static int64_t countRuns(OpOperand &use) {
  return getColumnUse(use) == ColumnUse::Stacked ? 2 : 1;
}

LogicalResult HiddenLayer::add(Value value, int64_t parts) {
  return success(values.insert({value, parts}).first->second == parts);
}

LogicalResult HiddenLayer::addSources(Value value, int64_t parts) {
  if (!isRowsType(value.getType()))
    return success(isOwnWeight(value));

  Operation *op = value.getDefiningOp();
  if (auto product = dyn_cast_if_present<MatmulOpInterface>(op)) {
    ups.insert(op);
    inputs.push_back(&op->getOpOperand(0));
    return success(ownsWeights(product));
  }
  if (!isColumnwise(op))
    return failure();
  for (OpOperand &input : op->getOpOperands()) {
    if (getColumnUse(input) == ColumnUse::Broadcast)
      inputs.push_back(&input);
    else if (failed(add(input.get(), parts * countRuns(input))))
      return failure();
  }
  return success();
}

LogicalResult HiddenLayer::addUser(OpOperand &use, int64_t parts) {
  Operation *op = use.getOwner();
  if (auto product = dyn_cast<MatmulOpInterface>(op)) {
    downs.insert(op);
    return success(use.getOperandNumber() == 0 && parts == 1 &&
                   getWidth(use.get()) == getWidth(values.front().first) &&
                   ownsWeights(product));
  }
  if (!isColumnwise(op) || getColumnUse(use) == ColumnUse::Broadcast ||
      parts % countRuns(use) != 0)
    return failure();
  return add(op->getResult(0), parts / countRuns(use));
}

std::optional<HiddenLayer> HiddenLayer::find(MatmulOpInterface down) {
  HiddenLayer layer;
  layer.values[down.getInput()] = 1;
  int64_t width = getWidth(down.getInput());
  for (size_t next = 0; next < layer.values.size(); ++next) {
    auto [value, parts] = layer.values.begin()[next];
    if (getWidth(value) % width != 0 || failed(layer.addSources(value, parts)))
      return std::nullopt;
    for (OpOperand &use : value.getUses())
      if (use.getOwner()->getBlock() != down->getBlock() ||
          failed(layer.addUser(use, parts)))
        return std::nullopt;
  }
  auto isUp = [&](Operation *op) { return layer.ups.contains(op); };
  return llvm::any_of(layer.downs, isUp) ? std::nullopt : std::optional(layer);
}

bool HiddenLayer::hasActivation() const {
  auto isInside = [&](OpOperand &use) {
    return isRowsType(use.get().getType()) && values.contains(use.get());
  };
  return llvm::any_of(llvm::make_first_range(values), [&](Value value) {
    if (!isColumnwise(value.getDefiningOp()))
      return false;
    Linearity linearity =
        value.getDefiningOp<RowsOpInterface>().getLinearity(isInside);
    return linearity.obstacle && !linearity.addsConstant;
  });
}

static bool isZero(Attribute value) {
  return value && matchPattern(value, m_AnyZeroFloat());
}

/// Returns what each value is known to hold where the weights are padded.
DenseMap<Value, Attribute> HiddenLayer::foldPadding() const {
  DenseMap<Value, Attribute> known;
  for (Value value : llvm::make_first_range(values))
    if (!isColumnwise(value.getDefiningOp()))
      known[value] = Builder(value.getContext()).getF32FloatAttr(0);
  for (Operation &op : *downs.front()->getBlock()) {
    if (!op.hasTrait<HasScalarBody>() || !values.contains(op.getResult(0)))
      continue;
    Block &body = op.getRegion(0).front();
    for (auto [index, argument] : llvm::enumerate(body.getArguments())) {
      Attribute input =
          known.lookup(op.getOperand(index % op.getNumOperands()));
      known[argument] = input;
    }
    for (Operation &step : body.without_terminator())
      foldConstants(step, known);
    // Only zero is sure to outlast the result's rounding.
    Attribute result = known.lookup(body.getTerminator()->getOperand(0));
    known[op.getResult(0)] = isZero(result) ? result : nullptr;
  }
  return known;
}

/// Zeroes the columns of `down`'s input that lie past the whole's `width`.
static void maskPadding(MatmulOpInterface down, int64_t width, Axis axis) {
  ImplicitLocOpBuilder b(down.getLoc(), down);
  Value hidden = down.getInput();
  Type f32 = b.getF32Type();
  Value first = arith::MulIOp::create(
      b, RankOp::create(b, b.getIndexType(), axis),
      arith::ConstantIndexOp::create(b, getWidth(hidden)));
  Value mask = tabulateColumns(b, getWidth(hidden), f32, [&](Value column) {
    Value isReal = arith::CmpIOp::create(
        b, arith::CmpIPredicate::ult, arith::AddIOp::create(b, first, column),
        arith::ConstantIndexOp::create(b, width));
    return arith::UIToFPOp::create(b, f32, isReal);
  });
  auto masked =
      ElementwiseOp::create(b, hidden.getType(), ValueRange{hidden, mask});
  down->setOperand(0, masked);

  Block *body = b.createBlock(&masked.getBody(), {}, {f32, f32},
                              {b.getLoc(), b.getLoc()});
  Value zero = arith::ConstantOp::create(b, b.getF32FloatAttr(0));
  Value isReal = arith::CmpFOp::create(b, arith::CmpFPredicate::ONE,
                                       body->getArgument(1), zero);
  YieldOp::create(
      b, arith::SelectOp::create(b, isReal, body->getArgument(0), zero));
}

void HiddenLayer::split(MeshAttr mesh, Axis axis) {
  auto products = llvm::map_range(downs, llvm::CastTo<MatmulOpInterface>);
  int64_t width = getWidth(values.front().first), ranks = mesh.getSize(axis);
  int64_t share = mesh.getShare(width, axis);
  for (MatmulOpInterface down : products)
    if (down.getFormatAttr())
      share = llvm::alignTo(share, FormatAttr::kMinBlockColumns);

  for (auto [value, parts] : values) {
    Cut cut = {axis, getWidth(value), getWidth(value) / width * share, parts};
    if (isa<BlockArgument>(value)) {
      cut.apply(value, /*dimFromEnd=*/1);
      continue;
    }
    if (auto product = value.getDefiningOp<MatmulOpInterface>())
      cutWidth(product, cut);
    setDimSize(value, 1, cut.share);
  }
  DenseMap<Value, Attribute> padding = foldPadding();
  for (MatmulOpInterface down : products) {
    cutDepth(down, {axis, width, share, /*parts=*/1}, ranks);
    // The down product's zeros cancel no NaN, and keep no value out of an
    // input's scale.
    if (share * ranks != width && !isZero(padding.lookup(down.getInput())))
      maskPadding(down, width, axis);
  }
}
