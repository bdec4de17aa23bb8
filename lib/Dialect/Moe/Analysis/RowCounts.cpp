//===- RowCounts.cpp - Which values have as many rows ---------------------===//

#include "moe/Dialect/Moe/Analysis/RowCounts.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moe;

bool moe::hasDynamicRows(Value value) {
  auto type = dyn_cast<ShapedType>(value.getType());
  return type && type.hasRank() && type.getRank() > 0 && type.isDynamicDim(0);
}

static bool hasCount(Value value) {
  return hasDynamicRows(value) || isa<IndexType, PlanType>(value.getType());
}

RowCounts::RowCounts(func::FuncOp layer)
    : terminator(layer.front().getTerminator()) {
  for (Value input : llvm::make_filter_range(layer.getArguments(), hasCount)) {
    tokens = tokens ? tokens : input;
    known[input] = tokens;
  }
  visit(layer.front());
}

StringRef RowCounts::describe(Value count) const {
  if (count == tokens)
    return "holds tokens";
  return count.getDefiningOp<DispatchOp>() ? "holds expert rows"
                                           : "has an unknown number of rows";
}

Value RowCounts::getCommon(ArrayRef<Value> values) const {
  SmallVector<Value> counts =
      llvm::map_to_vector(values, [&](Value value) { return get(value); });
  return !counts.empty() && llvm::all_equal(counts) ? counts.front() : Value();
}

Value RowCounts::findForMoeOp(OpResult result) const {
  return TypeSwitch<Operation *, Value>(result.getOwner())
      .Case([&](DispatchOp op) {
        return result == op.getPlan() ? get(op.getIds()) : op.getPlan();
      })
      .Case([](ReorderOp op) { return op.getPlan(); })
      .Case([&](CombineOp op) { return get(op.getPlan()); })
      // Distribution.cpp has seen to it that these are this rank's own.
      .Case([&](ReduceScatterOp) { return tokens; })
      .Case([&](CommunicateOp op) {
        return op.getKind() == Collective::ReduceScatter ? tokens
                                                         : get(op.getOutput());
      })
      .Case<AllGatherOp, AllToAllOp>([](auto) { return Value(); })
      .Default([&](Operation *op) {
        auto rows = llvm::find_if(op->getOperands(), hasDynamicRows);
        return rows == op->operand_end() ? Value() : get(*rows);
      });
}

/// Returns true if a reshape from `source` to `result` stays within each row.
static bool keepsRows(Value source, Value result) {
  auto getRowSize = [](Value rows) {
    return ShapedType::getNumElements(
        cast<ShapedType>(rows.getType()).getShape().drop_front());
  };
  auto hasStaticRow = [](Value rows) {
    return hasDynamicRows(rows) &&
           cast<ShapedType>(rows.getType()).getNumDynamicDims() == 1;
  };
  return hasStaticRow(source) && hasStaticRow(result) &&
         getRowSize(source) == getRowSize(result);
}

Value RowCounts::findForTensorOp(OpResult result) const {
  using namespace tensor;
  auto getIf = [&](bool condition, Value source) {
    return condition && hasCount(source) ? get(source) : Value();
  };
  return TypeSwitch<Operation *, Value>(result.getOwner())
      .Case([&](DimOp op) {
        return getIf(op.getConstantIndex() == 0, op.getSource());
      })
      .Case<EmptyOp, SplatOp>(
          [&](auto op) { return get(op.getDynamicSizes().front()); })
      .Case([&](GenerateOp op) { return get(op.getDynamicExtents().front()); })
      .Case([&](ExtractSliceOp op) { return get(op.getSizes().front()); })
      .Case([&](CastOp op) { return getIf(true, op.getSource()); })
      .Case<CollapseShapeOp, ExpandShapeOp>([&](auto op) {
        return getIf(keepsRows(op.getSrc(), result), op.getSrc());
      })
      .Case([&](PadOp op) {
        return getIf(isZeroInteger(op.getMixedLowPad().front()) &&
                         isZeroInteger(op.getMixedHighPad().front()),
                     op.getSource());
      })
      .Case([&](ConcatOp op) {
        return getIf(op.getDim() != 0, op.getInputs().front());
      })
      .Default(Value());
}

Value RowCounts::find(OpResult result) const {
  Operation *op = result.getOwner();
  if (isa<ReadCountsOp, RankOp, RankTokensOp>(op))
    return nullptr;
  if (isa_and_present<MoeDialect>(op->getDialect()))
    return findForMoeOp(result);
  if (auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op))
    return get(destinationStyle.getTiedOpOperand(result)->get());
  if (isa<tensor::DimOp>(op) ||
      (hasDynamicRows(result) &&
       isa_and_present<tensor::TensorDialect>(op->getDialect())))
    return findForTensorOp(result);

  SmallVector<Value> sources;
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    // The body was visited as if no carried value changed its count.
    for (auto [init, next] :
         llvm::zip_equal(loop.getInitArgs(), loop.getYieldedValues()))
      if (!init.getType().isIndex() && hasCount(init) && get(init) != get(next))
        return nullptr;
    if (!result.getType().isIndex())
      sources.push_back(loop.getTiedLoopInit(result)->get());
  } else if (isa<scf::ExecuteRegionOp, scf::IfOp, scf::IndexSwitchOp>(op)) {
    for (Region &region : op->getRegions())
      for (scf::YieldOp yield : region.getOps<scf::YieldOp>())
        sources.push_back(yield.getOperand(result.getResultNumber()));
  } else if (op->hasTrait<OpTrait::Elementwise>() &&
             !result.getType().isIndex()) {
    llvm::copy_if(op->getOperands(), std::back_inserter(sources), hasCount);
  }
  return getCommon(sources);
}

void RowCounts::visit(Block &block) {
  for (Operation &op : block) {
    if (auto loop = dyn_cast<scf::ForOp>(op))
      for (auto [init, carried] :
           llvm::zip_equal(loop.getInitArgs(), loop.getRegionIterArgs()))
        if (!init.getType().isIndex())
          known.insert({carried, get(init)});
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        visit(inner);
    for (OpResult result : op.getResults())
      if (Value count = hasCount(result) ? find(result) : Value())
        known[result] = count;
  }
}

LogicalResult RowCounts::verifyResults(bool allowUnknown) const {
  for (auto [index, result] : llvm::enumerate(terminator->getOperands())) {
    Value count = get(result);
    if (!hasDynamicRows(result) || count == tokens ||
        (allowUnknown && !count.getDefiningOp<DispatchOp>()))
      continue;
    InFlightDiagnostic error = emitError(terminator->getLoc());
    error << "result " << index << " " << describe(count)
          << ", but a layer returns one row for each token";
    error.attachNote(result.getLoc()) << "it is computed here";
    return error;
  }
  return success();
}
