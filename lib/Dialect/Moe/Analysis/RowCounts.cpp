//===- RowCounts.cpp - Which values have as many rows ---------------------===//

#include "moe/Dialect/Moe/Analysis/RowCounts.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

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
  return isa<PlanType>(count.getType()) ? "holds expert rows"
                                        : "has an unknown number of rows";
}

Value RowCounts::getCommon(ArrayRef<Value> values) const {
  SmallVector<Value> counts =
      llvm::map_to_vector(values, [&](Value value) { return get(value); });
  return !counts.empty() && llvm::all_equal(counts) ? counts.front() : Value();
}

Value RowCounts::find(OpResult result) const {
  Operation *op = result.getOwner();
  if (auto rows = dyn_cast<RowsOpInterface>(op)) {
    auto [kind, source] = rows.getRowOrigin(result);
    if (kind == RowOrigin::OwnTokens)
      return tokens;
    return source && kind != RowOrigin::ExpertRows ? get(source) : source;
  }
  if (auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op))
    return get(destinationStyle.getTiedOpOperand(result)->get());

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
