//===- Weights.cpp - Cutting weights into shards --------------------------===//

#include "Weights.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::moe;

static int64_t getRank(Value value) {
  return cast<RankedTensorType>(value.getType()).getRank();
}

void moe::setDimSize(Value value, int64_t dim, int64_t size) {
  auto type = cast<RankedTensorType>(value.getType());
  SmallVector<int64_t> shape(type.getShape());
  shape[dim] = size;
  value.setType(type.clone(shape));
}

bool moe::isOwnWeight(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  return argument && argument.hasOneUse() &&
         isa<func::FuncOp>(argument.getOwner()->getParentOp());
}

SmallVector<Value> moe::getWeightTensors(MatmulOpInterface op) {
  SmallVector<Value> tensors = {op.getWeights(), op.getScales(),
                                op.getChannelScales(), op.getBias()};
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

void moe::leaveToOneRank(Value bias, Axis axis) {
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
    return op.getLinearity([&](OpOperand &input) {
      return llvm::is_contained(variables, input.get());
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

void Cut::apply(Value weight, int64_t dimFromEnd, int64_t step) const {
  splitWeight(weight,
              SplitAttr::get(weight.getContext(), getRank(weight) - dimFromEnd,
                             llvm::divideCeilSigned(whole, step), axis, parts,
                             /*once=*/false),
              share / step);
}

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

void moe::cutWidth(MatmulOpInterface op, const Cut &cut) {
  cut.apply(op.getWeights(), /*dimFromEnd=*/op.getTransposed() ? 1 : 2);
  for (Value vector : {op.getChannelScales(), op.getBias()})
    if (vector)
      cut.apply(vector, /*dimFromEnd=*/1);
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
    cut.applyToScales(op.getScales(), /*dimFromEnd=*/2 + format.hasZeroPoints(),
                      block, rows);
  }
  setBlock(op, rows, format.getBlockColumns());
}

void moe::cutDepth(MatmulOpInterface op, const Cut &cut, int64_t ranks) {
  FormatAttr format = op.getFormatAttr();
  cut.apply(op.getWeights(), /*dimFromEnd=*/op.getTransposed() ? 2 : 1,
            format ? format.getPacking() : 1);
  if (op.getBias())
    leaveToOneRank(op.getBias(), cut.axis);
  if (!format)
    return;

  // With a zero point, padding is no zero unless its scale is padding too.
  bool padsScales = format.getTraits().code == Code::Integer &&
                    cut.share * ranks != cut.whole;
  int64_t block = format.getBlockColumns(), columns = cut.share;
  if (block < cut.whole || padsScales) {
    columns =
        std::gcd(columns, padsScales ? std::gcd(block, cut.whole) : block);
    columns = int64_t{1} << llvm::countr_zero<uint64_t>(columns);
    cut.applyToScales(op.getScales(), /*dimFromEnd=*/1 + format.hasZeroPoints(),
                      block, columns);
  }
  setBlock(op, format.getBlockRows(), columns);
}
