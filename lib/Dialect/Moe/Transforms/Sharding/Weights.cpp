//===- Weights.cpp - Cutting weights into shards --------------------------===//

#include "Weights.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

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

bool moe::isOwnWeight(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  return argument && argument.hasOneUse() &&
         isa<func::FuncOp>(argument.getOwner()->getParentOp());
}

void moe::splitWeight(Value weight, SplitAttr split, int64_t size) {
  setDimSize(weight, split.getDim(), size);

  auto function = cast<func::FuncOp>(weight.getParentBlock()->getParentOp());
  unsigned index = cast<BlockArgument>(weight).getArgNumber();
  SmallVector<Attribute> splits;
  if (auto earlier =
          function.getArgAttrOfType<ArrayAttr>(index, MoeDialect::kShardAttr))
    llvm::append_range(splits, earlier);
  splits.push_back(split);
  function.setArgAttr(index, MoeDialect::kShardAttr,
                      ArrayAttr::get(split.getContext(), splits));
}

LogicalResult HiddenLayer::add(Value value, int64_t parts) {
  auto [entry, isNew] = values.insert({value, parts});
  if (!isNew)
    return success(entry->second == parts);
  if (!isRowsType(value.getType()))
    return success(isOwnWeight(value));

  Operation *op = value.getDefiningOp();
  if (isa_and_present<MatmulOp, ExpertMatmulOp>(op)) {
    inputs.push_back(&op->getOpOperand(0));
    return success(isOwnWeight(op->getOperand(1)));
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

std::optional<HiddenLayer> HiddenLayer::find(Operation *down) {
  HiddenLayer layer(down);
  if (!isOwnWeight(down->getOperand(1)) ||
      failed(layer.add(down->getOperand(0), /*parts=*/1)))
    return std::nullopt;
  for (Value value : llvm::make_first_range(layer.values)) {
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      bool isInside = user->getNumResults() == 1 &&
                      layer.values.contains(user->getResult(0)) &&
                      !llvm::is_contained(layer.inputs, &use);
      if (user != down && !isInside)
        return std::nullopt;
    }
  }
  return layer;
}

void HiddenLayer::split(MeshAttr mesh, Axis axis) {
  int64_t width = getWidth(down->getOperand(0));
  int64_t share = mesh.getShare(width, axis);
  auto cut = [&](Value weight, int64_t dimFromEnd, int64_t parts) {
    int64_t dim = getRank(weight) - dimFromEnd;
    int64_t size = cast<RankedTensorType>(weight.getType()).getDimSize(dim);
    splitWeight(
        weight,
        SplitAttr::get(mesh.getContext(), dim, size, axis, parts, false),
        size / width * share);
  };

  cut(down->getOperand(1), /*dimFromEnd=*/1, /*parts=*/1);
  for (auto [value, parts] : values) {
    Operation *op = value.getDefiningOp();
    if (!op) {
      cut(value, /*dimFromEnd=*/1, parts);
      continue;
    }
    if (isa<MatmulOp, ExpertMatmulOp>(op))
      cut(op->getOperand(1), /*dimFromEnd=*/2, parts);
    setDimSize(value, 1, getWidth(value) / width * share);
  }
}
