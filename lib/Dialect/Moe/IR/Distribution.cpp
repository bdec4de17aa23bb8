//===- Distribution.cpp - Partial and complete values ---------------------===//
//
// Partial values arise from a product over a split dimension and from a combine
// of one rank's experts; all else follows from the operands.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

std::string Distribution::describe(Axes axes) {
  return axes ? ("'" + stringifyAxis(static_cast<Axis>(axes)) + "'").str()
              : "no axis";
}

std::string Distribution::describeSum() const {
  return partial ? "partial over " + describe(partial) : "complete";
}

std::string Distribution::describeTokens() const {
  if (gathered == kReceived)
    return "rows from an all-to-all";
  return gathered ? "tokens gathered over " + describe(gathered)
                  : "this rank's tokens";
}

//===----------------------------------------------------------------------===//
// What the ops' rules share
//===----------------------------------------------------------------------===//

LogicalResult DistributionAnalysis::set(ValueRange values,
                                        Distribution distribution) {
  for (Value value : values)
    known[value] = distribution;
  return success();
}

Axes DistributionAnalysis::getAxes(Axis axis) const {
  Axes axes = 0;
  for (Axis single : {Axis::TP, Axis::EP})
    if ((axis == single || axis == Axis::All) &&
        MeshAttr::lookup(function).getSize(single) > 1)
      axes |= llvm::to_underlying(single);
  return axes;
}

Axes DistributionAnalysis::getSplitAxes(Value weights, int64_t dimFromEnd,
                                        bool once) const {
  auto argument = dyn_cast<BlockArgument>(weights);
  if (!argument || argument.getOwner() != &function->getRegion(0).front())
    return 0;
  if (auto splits =
          cast<FunctionOpInterface>(function).getArgAttrOfType<ArrayAttr>(
              argument.getArgNumber(), MoeDialect::kShardAttr))
    for (SplitAttr split : splits.getAsRange<SplitAttr>())
      if (split.getOnce() == once &&
          split.getDim() + dimFromEnd ==
              cast<ShapedType>(weights.getType()).getRank())
        return getAxes(split.getAxis());
  return 0;
}

Axes DistributionAnalysis::getAxesWithSameTokens(
    const Distribution &value) const {
  return MeshAttr::lookup(function).splitsTokens() &&
                 value.gathered != Distribution::kReceived
             ? value.gathered
             : getAxes(Axis::All);
}

LogicalResult DistributionAnalysis::expectComplete(Operation *op,
                                                   Value operand) const {
  Distribution value = get(operand);
  if (value.partial)
    return op->emitOpError() << "needs a complete value, but is given one "
                             << "that is " << value.describeSum();
  if (value.columns)
    return op->emitOpError()
           << "needs whole rows, but their columns are "
           << "split over " << Distribution::describe(value.columns);
  return success();
}

LogicalResult DistributionAnalysis::expectSameTokens(Operation *op) const {
  std::optional<Distribution> first;
  for (Value operand : getUsedValues(op)) {
    if (!knows(operand) ||
        !(hasDynamicRows(operand) || isa<PlanType>(operand.getType())))
      continue;
    if (first && get(operand).gathered != first->gathered)
      return op->emitOpError() << "mixes " << first->describeTokens()
                               << " with " << get(operand).describeTokens();
    first = get(operand);
  }
  return success();
}

static LogicalResult emitBadJoin(Operation *op, const Distribution &one,
                                 const Distribution &other) {
  return op->emitOpError() << "joins a value that is " << one.describeSum()
                           << " with one that is " << other.describeSum();
}

LogicalResult DistributionAnalysis::visitRowwise(Operation *op) {
  if (failed(expectSameTokens(op)))
    return failure();
  auto rowwise = cast<RowsOpInterface>(op);
  Distribution result;
  std::optional<Axes> columns;
  for (OpOperand &operand : op->getOpOperands()) {
    Distribution value = get(operand.get());
    result.gathered |= value.gathered;
    if (rowwise.getColumnUse(operand) == ColumnUse::Whole) {
      if (failed(expectComplete(op, operand.get())))
        return failure();
      if (value.experts)
        return op->emitOpError() << "needs the ids of all experts, but is "
                                    "given those of this rank's";
      continue;
    }
    if (result.partial && value.partial && result.partial != value.partial)
      return emitBadJoin(op, result, value);
    result.partial |= value.partial;
    if (!knows(operand.get()) ||
        (getWidth(operand.get()) == 1 && !value.columns))
      continue;
    if (columns && *columns != value.columns)
      return op->emitOpError()
             << "joins columns that are split over "
             << Distribution::describe(*columns) << " with ones split over "
             << Distribution::describe(value.columns);
    columns = value.columns;
  }
  result.columns = columns.value_or(0);

  Linearity linearity = rowwise.getLinearity(
      [&](OpOperand &operand) { return get(operand.get()).partial != 0; });
  if (linearity.obstacle) {
    InFlightDiagnostic error = op->emitOpError();
    if (linearity.addsConstant)
      error << "adds a complete value to one that is " << result.describeSum()
            << ", so that it would count once for each rank";
    else
      error << "is not linear in a value that is " << result.describeSum();
    error.attachNote(linearity.obstacle->getLoc()) << "in this operation";
    return error;
  }
  if (!linearity.isUsed)
    result.partial = 0;
  return set(op->getResults(), result);
}

/// Returns true if `tensor` holds zeros or nothing yet, and so suits any sum.
static bool isBlank(Value tensor) {
  if (auto fill = tensor.getDefiningOp<linalg::FillOp>())
    tensor = fill.value();
  else if (auto splat = tensor.getDefiningOp<tensor::SplatOp>())
    tensor = splat.getInput();
  return tensor.getDefiningOp<tensor::EmptyOp>() ||
         matchPattern(tensor, m_AnyZeroFloat()) ||
         matchPattern(tensor, m_Zero());
}

LogicalResult DistributionAnalysis::visitJoin(Operation *op, ValueRange values,
                                              Value result) {
  std::optional<Distribution> joined;
  bool hasConstant = false;
  for (Value value : values) {
    hasConstant |= isConstant(value);
    if (!knows(value))
      continue;
    Distribution next = get(value);
    if (joined && joined->partial != next.partial)
      return emitBadJoin(op, *joined, next);
    if (joined && joined->gathered != next.gathered && hasDynamicRows(value))
      return op->emitOpError() << "mixes " << joined->describeTokens()
                               << " with " << next.describeTokens();
    joined = next;
  }
  if (!joined) {
    if (hasConstant)
      constants.insert(result);
    return success();
  }
  if (hasConstant && joined->partial)
    return emitBadJoin(op, *joined, Distribution());
  return set(result, *joined);
}

LogicalResult DistributionAnalysis::visitOpaque(Operation *op) {
  SetVector<Value> values = getUsedValues(op);
  for (Value value : values)
    if (get(value).partial)
      return op->emitOpError() << "is not known to be linear in a value that "
                               << "is " << get(value).describeSum();
  if (failed(expectSameTokens(op)) || failed(visitRegions(op)))
    return failure();
  const auto *rows = llvm::find_if(values, [&](Value value) {
    return knows(value) && hasDynamicRows(value);
  });
  for (Value result : op->getResults()) {
    if (rows != values.end() && hasDynamicRows(result))
      known[result] = get(*rows);
    else if (isa<TensorType>(result.getType()) && !isBlank(result))
      constants.insert(result);
  }
  return success();
}

//===----------------------------------------------------------------------===//
// The walk
//===----------------------------------------------------------------------===//

LogicalResult DistributionAnalysis::visitRegions(Operation *op) {
  for (Region &region : op->getRegions())
    for (Operation &inner : region.getOps())
      if (failed(visit(&inner)))
        return failure();
  return success();
}

LogicalResult DistributionAnalysis::visitControlFlow(Operation *op) {
  auto loop = dyn_cast<scf::ForOp>(op);
  if (loop)
    for (auto [init, argument] :
         llvm::zip(loop.getInitArgs(), loop.getRegionIterArgs()))
      (void)visitJoin(op, init, argument);
  if (failed(visitRegions(op)))
    return failure();
  for (OpResult result : op->getResults()) {
    SmallVector<Value> sources;
    if (loop)
      sources.push_back(loop.getInitArgs()[result.getResultNumber()]);
    for (Region &region : op->getRegions())
      for (scf::YieldOp yield : region.getOps<scf::YieldOp>())
        sources.push_back(yield.getOperand(result.getResultNumber()));
    if (failed(visitJoin(op, sources, result)))
      return failure();
  }
  return success();
}

LogicalResult DistributionAnalysis::visitReturn(Operation *op) {
  auto signature = cast<FunctionOpInterface>(function);
  for (auto [index, operand] : llvm::enumerate(op->getOperands())) {
    if (!knows(operand) || index >= signature.getNumResults())
      continue;
    Distribution value = get(operand);
    bool isDeclared =
        signature.getResultAttr(index, MoeDialect::kPartialAttr) != nullptr;
    if (value.partial != (isDeclared ? getAxes(Axis::All) : 0))
      return op->emitError()
             << "result " << index << " is " << value.describeSum()
             << ", but is " << (isDeclared ? "" : "not ") << "declared "
             << MoeDialect::kPartialAttr;
    if (value.columns)
      return op->emitError()
             << "the columns of result " << index << " are split over "
             << Distribution::describe(value.columns);
    if (value.gathered)
      return op->emitError()
             << "result " << index << " holds " << value.describeTokens()
             << ", but a rank returns its own";
  }
  return success();
}

LogicalResult DistributionAnalysis::visit(Operation *op) {
  if (auto rows = dyn_cast<RowsOpInterface>(op))
    return rows.inferDistribution(*this);
  if (op->hasTrait<OpTrait::ReturnLike>() && op->getParentOp() == function)
    return visitReturn(op);
  if (isa<scf::ForOp, scf::IfOp, scf::ExecuteRegionOp>(op))
    return visitControlFlow(op);
  return isa<scf::YieldOp>(op) ? success() : visitOpaque(op);
}

LogicalResult DistributionAnalysis::verify(Operation *function) {
  // A function's attributes are verified before it and its ops are.
  if (failed(function->getName().verifyInvariants(function)))
    return failure();
  Region &body = function->getRegion(0);
  for (Operation &op : body.getOps())
    if (failed(mlir::verify(&op)))
      return failure();

  // Once its collectives are expanded, the function is on its way to a target.
  auto stop = [](CommunicateOp) { return WalkResult::interrupt(); };
  if (body.empty() || function->walk(stop).wasInterrupted())
    return success();

  DistributionAnalysis analysis(function);
  for (BlockArgument argument : body.getArguments()) {
    Distribution &value = analysis.known[argument];
    value.columns = analysis.getSplitAxes(argument, 1);
    value.partial = analysis.getSplitAxes(argument, 1, /*once=*/true);
  }
  return analysis.visitRegions(function);
}
