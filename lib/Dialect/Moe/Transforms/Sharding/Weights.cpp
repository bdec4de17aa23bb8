//===- Weights.cpp - Cutting weights into shards --------------------------===//

#include "Weights.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Matchers.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "moe/Codegen/Common/Tables.h"
#include "moe/Dialect/Moe/IR/Distribution.h"

#include <numeric>

using namespace mlir;
using namespace mlir::moe;

static int64_t getRank(Value value) {
  return cast<RankedTensorType>(value.getType()).getRank();
}

static void setDimSize(Value value, int64_t dim, int64_t size) {
  auto type = cast<RankedTensorType>(value.getType());
  SmallVector<int64_t> shape(type.getShape());
  shape[dim] = size;
  value.setType(type.clone(shape));
}

static bool isOwnWeight(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  return argument && argument.hasOneUse() &&
         isa<func::FuncOp>(argument.getOwner()->getParentOp());
}

SmallVector<Value> moe::getWeightTensors(MatmulOpInterface op) {
  SmallVector<Value> tensors = {op.getWeights(), op.getScales(), op.getBias()};
  llvm::erase(tensors, Value());
  return tensors;
}

bool moe::ownsWeights(MatmulOpInterface op) {
  return llvm::all_of(getWeightTensors(op), isOwnWeight);
}

/// Replaces an attribute of `weight` by what `update` makes of it, or of null.
template <typename AttrT>
static void updateAttr(Value weight, StringRef name,
                       function_ref<AttrT(AttrT)> update) {
  auto function = cast<func::FuncOp>(weight.getParentBlock()->getParentOp());
  unsigned index = cast<BlockArgument>(weight).getArgNumber();
  function.setArgAttr(index, name,
                      update(function.getArgAttrOfType<AttrT>(index, name)));
}

void moe::splitWeight(Value weight, SplitAttr split, int64_t size) {
  setDimSize(weight, split.getDim(), size);
  updateAttr<ArrayAttr>(weight, MoeDialect::kShardAttr, [&](ArrayAttr earlier) {
    SmallVector<Attribute> splits;
    if (earlier)
      llvm::append_range(splits, earlier);
    splits.push_back(split);
    return ArrayAttr::get(split.getContext(), splits);
  });
}

//===----------------------------------------------------------------------===//
// Biases of partial sums
//===----------------------------------------------------------------------===//

static void leaveToOneRank(Value bias, Axis axis) {
  splitWeight(bias,
              SplitAttr::get(bias.getContext(), getRank(bias) - 1,
                             getWidth(bias), axis, /*parts=*/1, /*once=*/true),
              getWidth(bias));
}

void moe::countBiasesOnce(ElementwiseOp op, Axis axis) {
  SmallVector<Value> variables = llvm::filter_to_vector(
      SmallVector<Value>(op.getInputs()), [](Value input) {
        return isRowsType(input.getType()) && getWidth(input) > 1;
      });
  auto getLinearity = [&] {
    return Linearity::get(op.getBody(), [&](unsigned index) {
      return llvm::is_contained(variables, op.getInputs()[index]);
    });
  };
  for (Linearity linearity = getLinearity(); linearity.addsConstant;
       linearity = getLinearity()) {
    auto isBias = [&](BlockArgument argument) {
      Value input = op.getInputs()[argument.getArgNumber()];
      return !isRowsType(input.getType()) && isOwnWeight(input) &&
             !llvm::is_contained(variables, input) &&
             llvm::is_contained(argument.getUsers(), linearity.obstacle);
    };
    auto *found = llvm::find_if(op.getBody().getArguments(), isBias);
    // The verifier then explains what is wrong.
    if (found == op.getBody().args_end())
      return;
    variables.push_back(op.getInputs()[found->getArgNumber()]);
    leaveToOneRank(variables.back(), axis);
  }
}

//===----------------------------------------------------------------------===//
// The weights of a product
//===----------------------------------------------------------------------===//

namespace {
/// How the rows or the columns of a product's matrices are shared out.
struct Cut {
  /// Applies this to a tensor whose elements stand for `step` indices each.
  void apply(Value weight, int64_t dimFromEnd, int64_t step = 1) const {
    splitWeight(weight,
                SplitAttr::get(weight.getContext(),
                               getRank(weight) - dimFromEnd,
                               llvm::divideCeilSigned(whole, step), axis, parts,
                               /*once=*/false),
                share / step);
  }

  /// Applies this to scales, in finer blocks of `newBlock` indices.
  void applyToScales(Value scales, int64_t dimFromEnd, int64_t block,
                     int64_t newBlock) const;

  Axis axis;
  int64_t whole, share, parts;
};
} // namespace

void Cut::applyToScales(Value scales, int64_t dimFromEnd, int64_t block,
                        int64_t newBlock) const {
  apply(scales, dimFromEnd, newBlock);
  if (newBlock == block)
    return;
  updateAttr<DenseI64ArrayAttr>(
      scales, MoeDialect::kRepeatAttr, [&](DenseI64ArrayAttr earlier) {
        SmallVector<int64_t> factors(getRank(scales), 1);
        if (earlier)
          factors.assign(earlier.asArrayRef());
        factors.end()[-dimFromEnd] *= block / newBlock;
        return DenseI64ArrayAttr::get(scales.getContext(), factors);
      });
}

static void setBlock(MatmulOpInterface op, int64_t rows, int64_t columns) {
  FormatAttr format = op.getFormatAttr();
  op.setFormatAttr(FormatAttr::get(op.getContext(), format.getEncoding(), rows,
                                   columns, format.getPowerOfTwo()));
}

/// Shares out the result's columns.
static void cutWidth(MatmulOpInterface op, const Cut &cut) {
  cut.apply(op.getWeights(), /*dimFromEnd=*/op.getTransposed() ? 1 : 2);
  if (op.getBias())
    cut.apply(op.getBias(), /*dimFromEnd=*/1);
  FormatAttr format = op.getFormatAttr();
  if (!format)
    return;

  int64_t block = format.getBlockRows();
  int64_t run = cut.whole / cut.parts, rows = cut.share / cut.parts;
  // One scale for the matrix, or for each of its parts, serves every rank.
  if (block >= cut.whole) {
    rows = cut.share;
  } else if (block != run) {
    rows = std::gcd(rows, cut.parts > 1 ? std::gcd(block, run) : block);
    cut.applyToScales(op.getScales(), /*dimFromEnd=*/2, block, rows);
  }
  setBlock(op, rows, format.getBlockColumns());
}

/// Shares out the input's columns, which leaves the result partial.
static void cutDepth(MatmulOpInterface op, const Cut &cut, int64_t ranks) {
  FormatAttr format = op.getFormatAttr();
  cut.apply(op.getWeights(), /*dimFromEnd=*/op.getTransposed() ? 2 : 1,
            format ? format.getPacking() : 1);
  if (op.getBias())
    leaveToOneRank(op.getBias(), cut.axis);
  if (!format)
    return;

  // A padded int4 is -8, so it needs a padded scale too.
  bool padsScales =
      format.getEncoding() == Encoding::Int4 && cut.share * ranks != cut.whole;
  int64_t block = format.getBlockColumns(), columns = cut.share;
  if (block < cut.whole || padsScales) {
    columns =
        std::gcd(columns, padsScales ? std::gcd(block, cut.whole) : block);
    columns = int64_t{1} << llvm::countr_zero<uint64_t>(columns);
    cut.applyToScales(op.getScales(), /*dimFromEnd=*/1, block, columns);
  }
  setBlock(op, format.getBlockRows(), columns);
}

//===----------------------------------------------------------------------===//
// HiddenLayer
//===----------------------------------------------------------------------===//

LogicalResult HiddenLayer::add(Value value, int64_t parts) {
  return success(values.insert({value, parts}).first->second == parts);
}

LogicalResult HiddenLayer::addSources(Value value, int64_t parts) {
  if (!isRowsType(value.getType()))
    return success(isOwnWeight(value));

  Operation *op = value.getDefiningOp();
  if (auto product = dyn_cast_if_present<MatmulOpInterface>(op)) {
    inputs.push_back(&op->getOpOperand(0));
    return success(ownsWeights(product));
  }
  if (auto activation = dyn_cast_if_present<ActivationOp>(op))
    return add(activation.getInput(),
               activation.getGating() == Gating::Stacked ? 2 * parts : parts);
  if (!isa_and_present<ElementwiseOp>(op))
    return failure();
  for (OpOperand &input : op->getOpOperands()) {
    if (getWidth(input.get()) != getWidth(value))
      inputs.push_back(&input);
    else if (failed(add(input.get(), parts)))
      return failure();
  }
  return success();
}

std::optional<HiddenLayer> HiddenLayer::find(MatmulOpInterface down) {
  HiddenLayer layer(down);
  if (!ownsWeights(down) || failed(layer.add(down.getInput(), /*parts=*/1)))
    return std::nullopt;
  for (size_t next = 0; next < layer.values.size(); ++next) {
    auto [value, parts] = layer.values.begin()[next];
    if (failed(layer.addSources(value, parts)))
      return std::nullopt;
  }
  for (Value value : llvm::make_first_range(layer.values)) {
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      bool isInside = user->getNumResults() == 1 &&
                      layer.values.contains(user->getResult(0)) &&
                      !llvm::is_contained(layer.inputs, &use);
      if (user != down.getOperation() && !isInside)
        return std::nullopt;
    }
  }
  return layer;
}

int64_t HiddenLayer::getShare(MeshAttr mesh, Axis axis) {
  int64_t share = mesh.getShare(getWidth(down.getInput()), axis);
  if (down.getFormatAttr())
    share = llvm::alignTo(share, FormatAttr::kMinBlockColumns);
  return share;
}

/// Returns true if the down projection's input is known to be zero wherever the
/// weights are padded.
bool HiddenLayer::isZeroInPadding() {
  auto isZero = [](Attribute value) {
    return value && matchPattern(value, m_AnyZeroFloat());
  };
  // What each value holds in a padded column.
  DenseMap<Value, Attribute> known;
  for (Value value : llvm::make_first_range(values))
    known[value] = Builder(down).getF32FloatAttr(0);
  for (Operation &op : *down->getBlock()) {
    if (!isa<ActivationOp, ElementwiseOp>(op) ||
        !values.contains(op.getResult(0)))
      continue;
    Block &body = op.getRegion(0).front();
    for (auto [index, argument] : llvm::enumerate(body.getArguments())) {
      Attribute input =
          known.lookup(op.getOperand(isa<ActivationOp>(op) ? 0 : index));
      known[argument] = input;
    }
    for (Operation &step : body.without_terminator())
      foldConstants(step, known);
    // Only zero is sure to outlast the result's rounding.
    Attribute result = known.lookup(body.getTerminator()->getOperand(0));
    known[op.getResult(0)] = isZero(result) ? result : nullptr;
  }
  return isZero(known.lookup(down.getInput()));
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
  int64_t width = getWidth(down.getInput()), share = getShare(mesh, axis);
  bool needsMask = share * mesh.getSize(axis) != width && !isZeroInPadding();
  cutDepth(down, {axis, width, share, /*parts=*/1}, mesh.getSize(axis));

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
  // The down projection's zeros cancel no NaN, and keep no value out of an
  // input's scale.
  if (needsMask)
    maskPadding(down, width, axis);
}
