//===- Distribution.cpp - Partial and complete values ---------------------===//
//
// One forward walk. Partial values arise from a product over a split dimension
// and from a combine of one rank's experts; all else follows from the operands.
//
//===----------------------------------------------------------------------===//

#include "moe/Dialect/Moe/IR/Distribution.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Verifier.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moe;

namespace {
/// A set of axes, by the bits of `Axis`. An axis of one rank is in no set.
using Axes = uint32_t;

/// Marks rows that an all-to-all has delivered, among the axes of gathered
/// ones.
constexpr Axes kReceived = 4;

struct Distribution {
  /// Only the sum over these axes means anything.
  Axes partial = 0;
  /// The columns are shared out over these.
  Axes columns = 0;
  /// The rows are the tokens of all the ranks of these.
  Axes gathered = 0;
  /// Of ids and plans: the experts are shared out over these.
  Axes experts = 0;
  /// Of ids and plans: the experts stand for ranks.
  bool namesRanks = false;
};

class DistributionVerifier {
public:
  explicit DistributionVerifier(FunctionOpInterface function)
      : function(function), mesh(MeshAttr::lookup(function)),
        all(getAxes(Axis::All)) {}

  LogicalResult run();

private:
  Axes getAxes(Axis axis) const;
  Axes getSplitAxes(Value weights, int64_t dimFromEnd, bool once = false);
  /// The axes whose ranks hold the same tokens as `value` does here.
  Axes getAxesWithSameTokens(const Distribution &value) const {
    return mesh.splitsTokens() && value.gathered != kReceived ? value.gathered
                                                              : all;
  }

  LogicalResult expectComplete(Operation *op, Value operand);
  LogicalResult expectSameTokens(Operation *op);
  LogicalResult visitBlock(Block &block);
  LogicalResult visit(Operation *op);
  LogicalResult visitProduct(MatmulOpInterface op, Value plan);
  LogicalResult visitBias(MatmulOpInterface op, const Distribution &sums);
  LogicalResult visitBody(Operation *op);
  LogicalResult visitRouting(Operation *op);
  LogicalResult visitReduction(Operation *op, Axis axis);
  LogicalResult visitCombine(CombineOp op);
  LogicalResult visitGather(AllGatherOp op);
  LogicalResult visitJoin(Operation *op, ValueRange values, Value result);
  LogicalResult visitForeign(Operation *op);
  LogicalResult visitReturn(Operation *op);

  Distribution get(Value value) const { return known.lookup(value); }
  LogicalResult set(ValueRange values, Distribution distribution) {
    for (Value value : values)
      known[value] = distribution;
    return success();
  }

  FunctionOpInterface function;
  MeshAttr mesh;
  Axes all;
  /// A value of another dialect's making is absent, and passes for complete.
  DenseMap<Value, Distribution> known;
};
} // namespace

static std::string describe(Axes axes) {
  return axes ? ("'" + stringifyAxis(static_cast<Axis>(axes)) + "'").str()
              : "no axis";
}

static std::string describeSum(Axes partial) {
  return partial ? "partial over " + describe(partial) : "complete";
}

static std::string describeTokens(Axes gathered) {
  if (gathered == kReceived)
    return "rows from an all-to-all";
  return gathered ? "tokens gathered over " + describe(gathered)
                  : "this rank's tokens";
}

Axes DistributionVerifier::getAxes(Axis axis) const {
  Axes axes = 0;
  for (Axis single : {Axis::TP, Axis::EP})
    if ((axis == single || axis == Axis::All) && mesh.getSize(single) > 1)
      axes |= llvm::to_underlying(single);
  return axes;
}

Axes DistributionVerifier::getSplitAxes(Value weights, int64_t dimFromEnd,
                                        bool once) {
  auto argument = dyn_cast<BlockArgument>(weights);
  if (!argument || argument.getOwner() != &function.front())
    return 0;
  if (auto splits = function.getArgAttrOfType<ArrayAttr>(
          argument.getArgNumber(), MoeDialect::kShardAttr))
    for (SplitAttr split : splits.getAsRange<SplitAttr>())
      if (split.getOnce() == once &&
          split.getDim() + dimFromEnd ==
              cast<ShapedType>(weights.getType()).getRank())
        return getAxes(split.getAxis());
  return 0;
}

LogicalResult DistributionVerifier::expectComplete(Operation *op,
                                                   Value operand) {
  Distribution value = get(operand);
  if (value.partial)
    return op->emitOpError() << "needs a complete value, but is given one "
                             << "that is " << describeSum(value.partial);
  if (value.columns)
    return op->emitOpError() << "needs whole rows, but their columns are "
                             << "split over " << describe(value.columns);
  return success();
}

LogicalResult DistributionVerifier::expectSameTokens(Operation *op) {
  std::optional<Axes> first;
  for (Value operand : op->getOperands()) {
    if (!known.contains(operand) ||
        !(isRowsType(operand.getType()) || isa<PlanType>(operand.getType())))
      continue;
    Axes gathered = get(operand).gathered;
    if (first && gathered != *first)
      return op->emitOpError() << "mixes " << describeTokens(*first) << " with "
                               << describeTokens(gathered);
    first = gathered;
  }
  return success();
}

LogicalResult DistributionVerifier::visitBias(MatmulOpInterface op,
                                              const Distribution &sums) {
  Distribution bias = get(op.getBias());
  if (bias.partial != sums.partial)
    return op->emitOpError()
           << "adds a bias that is " << describeSum(bias.partial)
           << " to sums that are " << describeSum(sums.partial);
  if (bias.columns != sums.columns)
    return op->emitOpError()
           << "the bias is split over " << describe(bias.columns)
           << ", but the result's columns over " << describe(sums.columns);
  return success();
}

LogicalResult DistributionVerifier::visitProduct(MatmulOpInterface op,
                                                 Value plan) {
  Value weights = op.getWeights();
  Distribution result = get(op.getInput());
  Axes summed = getSplitAxes(weights, 1), columns = getSplitAxes(weights, 2);
  if (op.getTransposed())
    std::swap(summed, columns);
  if (FormatAttr format = op.getFormatAttr();
      format && format.quantizesInput() && result.partial)
    return op->emitOpError()
           << "quantises an input that is " << describeSum(result.partial);
  if (known.contains(op->getOperand(0)) && result.columns != summed)
    return op->emitOpError()
           << "the input's columns are split over " << describe(result.columns)
           << ", but the weights' over " << describe(summed);
  Axes experts = plan ? getSplitAxes(weights, 3) : 0;
  if (known.contains(plan) && experts != get(plan).experts)
    return op->emitOpError()
           << "the weights' experts are split over " << describe(experts)
           << ", but the plan's over " << describe(get(plan).experts);
  if (Axes twice = result.partial & (summed | columns))
    return op->emitOpError() << "the input is " << describeSum(twice)
                             << ", over which the weights are split too";
  if (Axes apart = summed & ~getAxesWithSameTokens(result))
    return op->emitOpError() << "sums over " << describe(apart)
                             << ", whose ranks hold different tokens";
  result.partial |= summed;
  result.columns = columns;
  if (op.getBias() && failed(visitBias(op, result)))
    return failure();
  return set(op->getResults(), result);
}

LogicalResult DistributionVerifier::visitBody(Operation *op) {
  Distribution result;
  std::optional<Axes> columns;
  for (Value input : op->getOperands()) {
    Distribution value = get(input);
    if (result.partial && value.partial && result.partial != value.partial)
      return op->emitOpError()
             << "joins a value that is " << describeSum(result.partial)
             << " with one that is " << describeSum(value.partial);
    result.partial |= value.partial;
    result.gathered |= value.gathered;
    if (!known.contains(input) || (getWidth(input) == 1 && !value.columns))
      continue;
    if (columns && *columns != value.columns)
      return op->emitOpError()
             << "joins columns that are split over " << describe(*columns)
             << " with ones split over " << describe(value.columns);
    columns = value.columns;
  }
  result.columns = columns.value_or(0);

  // An activation's arguments all come from its one input.
  Linearity linearity = Linearity::get(op->getRegion(0), [&](unsigned index) {
    return get(op->getOperand(isa<ActivationOp>(op) ? 0 : index)).partial != 0;
  });
  if (linearity.obstacle) {
    InFlightDiagnostic error = op->emitOpError();
    if (linearity.addsConstant)
      error << "adds a complete value to one that is "
            << describeSum(result.partial)
            << ", so that it would count once for each rank";
    else
      error << "is not linear in a value that is "
            << describeSum(result.partial);
    error.attachNote(linearity.obstacle->getLoc()) << "in this operation";
    return error;
  }
  if (!linearity.isUsed)
    result.partial = 0;
  return set(op->getResults(), result);
}

LogicalResult DistributionVerifier::visitRouting(Operation *op) {
  if (failed(expectComplete(op, op->getOperand(0))))
    return failure();
  Distribution result = get(op->getOperand(0));
  if (result.experts)
    return op->emitOpError() << "needs the ids of all experts, but is given "
                                "those of this rank's";
  result.experts = isa<LocalIdsOp>(op) ? getAxes(Axis::EP) : 0;
  result.namesRanks = isa<DestinationsOp>(op);
  return set(op->getResults(), result);
}

LogicalResult DistributionVerifier::visitCombine(CombineOp op) {
  if (op.getWeights() && failed(expectComplete(op, op.getWeights())))
    return failure();
  Distribution result = get(op.getRows()), plan = get(op.getPlan());
  if (!plan.namesRanks) {
    result.partial |= plan.experts;
    if (failed(expectSameTokens(op)))
      return failure();
  } else if (result.partial != all) {
    return op.emitOpError() << "sums the rows of all ranks, but they are "
                            << describeSum(result.partial);
  } else {
    result.partial = 0;
    result.gathered = plan.gathered;
  }
  return set(op.getResult(), result);
}

LogicalResult DistributionVerifier::visitReduction(Operation *op, Axis axis) {
  Value input = op->getOperand(0);
  Distribution result = get(input);
  Axes axes = getAxes(axis);
  if (known.contains(input)) {
    if (!axes || (axes & ~result.partial))
      return op->emitOpError()
             << "reduces over '" << stringifyAxis(axis)
             << "', but its input is " << describeSum(result.partial);
    if (result.gathered == kReceived ||
        (isa<ReduceScatterOp>(op) && result.gathered != axes))
      return op->emitOpError()
             << "reduces over '" << stringifyAxis(axis)
             << "', but its input holds " << describeTokens(result.gathered);
  }
  result.partial &= ~axes;
  if (isa<ReduceScatterOp>(op))
    result.gathered = 0;
  return set(op->getResults(), result);
}

LogicalResult DistributionVerifier::visitGather(AllGatherOp op) {
  if (failed(expectComplete(op, op.getInput())))
    return failure();
  Distribution result = get(op.getInput());
  if (!mesh.splitsTokens() || result.gathered)
    return op.emitOpError() << "gathers tokens that the ranks already share";
  result.gathered = getAxes(op.getAxis());
  return set(op.getResult(), result);
}

/// `result` takes its elements from `values`.
LogicalResult DistributionVerifier::visitJoin(Operation *op, ValueRange values,
                                              Value result) {
  std::optional<Distribution> joined;
  for (Value value : values) {
    if (!known.contains(value))
      continue;
    if (joined && joined->partial != get(value).partial)
      return op->emitOpError()
             << "joins a value that is " << describeSum(joined->partial)
             << " with one that is " << describeSum(get(value).partial);
    joined = get(value);
  }
  return joined ? set(result, *joined) : success();
}

LogicalResult DistributionVerifier::visitForeign(Operation *op) {
  if (isa<tensor::CastOp, tensor::ExtractSliceOp, tensor::InsertSliceOp,
          tensor::ConcatOp, arith::AddFOp, arith::AddIOp, arith::SubFOp,
          arith::ExtFOp, arith::TruncFOp, linalg::AddOp>(op) &&
      op->getNumResults() == 1)
    return visitJoin(op, op->getOperands(), op->getResult(0));
  if (isa<tensor::DimOp>(op))
    return success();

  auto loop = dyn_cast<scf::ForOp>(op);
  if (loop) {
    for (auto [init, argument] :
         llvm::zip(loop.getInitArgs(), loop.getRegionIterArgs()))
      (void)visitJoin(op, init, argument);
  } else if (!isa<scf::YieldOp>(op)) {
    for (Value operand : op->getOperands())
      if (get(operand).partial)
        return op->emitOpError() << "is not known to be linear in a value that "
                                 << "is " << describeSum(get(operand).partial);
  }
  for (Region &region : op->getRegions())
    for (Block &block : region)
      if (failed(visitBlock(block)))
        return failure();

  if (!isa<scf::ForOp, scf::IfOp, scf::ExecuteRegionOp>(op))
    return success();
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

LogicalResult DistributionVerifier::visitReturn(Operation *op) {
  for (auto [index, operand] : llvm::enumerate(op->getOperands())) {
    if (!known.contains(operand) || index >= function.getNumResults())
      continue;
    Distribution value = get(operand);
    bool isDeclared =
        function.getResultAttr(index, MoeDialect::kPartialAttr) != nullptr;
    if (value.partial != (isDeclared ? all : 0))
      return op->emitError()
             << "result " << index << " is " << describeSum(value.partial)
             << ", but is " << (isDeclared ? "" : "not ") << "declared "
             << MoeDialect::kPartialAttr;
    if (value.columns)
      return op->emitError() << "the columns of result " << index
                             << " are split over " << describe(value.columns);
    if (value.gathered)
      return op->emitError() << "result " << index << " holds "
                             << describeTokens(value.gathered)
                             << ", but a rank returns its own";
  }
  return success();
}

LogicalResult DistributionVerifier::visit(Operation *op) {
  if (op->hasTrait<OpTrait::ReturnLike>() && op->getParentOp() == function)
    return visitReturn(op);
  if (isa<RouteOp, DispatchOp, ReorderOp, ExpertMatmulOp, ElementwiseOp>(op) &&
      failed(expectSameTokens(op)))
    return failure();

  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](MatmulOp matmul) {
        return visitProduct(matmul, /*plan=*/nullptr);
      })
      .Case([&](ExpertMatmulOp matmul) {
        return visitProduct(matmul, matmul.getPlan());
      })
      .Case<ActivationOp, ElementwiseOp>([&](auto) { return visitBody(op); })
      .Case<RouteOp, LookupOp, LocalIdsOp, DestinationsOp>(
          [&](auto) { return visitRouting(op); })
      .Case([&](DispatchOp dispatch) {
        if (dispatch.getWeights() &&
            failed(expectComplete(op, dispatch.getWeights())))
          return failure();
        Distribution plan = get(dispatch.getIds());
        plan.gathered |= get(dispatch.getInput()).gathered;
        known[dispatch.getPlan()] = plan;
        return set(dispatch.getRows(), get(dispatch.getInput()));
      })
      .Case([&](ReorderOp reorder) {
        return set(op->getResults(), get(reorder.getInput()));
      })
      .Case([&](ExpertCountsOp counts) {
        Distribution plan = get(counts.getPlan()), result;
        if (!plan.namesRanks)
          result.partial = all & ~getAxesWithSameTokens(plan);
        result.columns = plan.experts;
        return set(op->getResults(), result);
      })
      .Case([&](CombineOp combine) { return visitCombine(combine); })
      .Case<AllReduceOp, ReduceScatterOp>(
          [&](auto reduce) { return visitReduction(op, reduce.getAxis()); })
      .Case([&](AllGatherOp gather) { return visitGather(gather); })
      .Case([&](AllToAllOp exchange) {
        Distribution result = get(exchange.getInput());
        result.gathered = kReceived;
        return set(op->getResults(), result);
      })
      .Default([&](Operation *) { return visitForeign(op); });
}

LogicalResult DistributionVerifier::visitBlock(Block &block) {
  return success(llvm::all_of(
      block, [&](Operation &op) { return succeeded(visit(&op)); }));
}

LogicalResult DistributionVerifier::run() {
  for (BlockArgument argument : function.getArguments()) {
    known[argument].columns = getSplitAxes(argument, 1);
    known[argument].partial = getSplitAxes(argument, 1, /*once=*/true);
  }
  return success(llvm::all_of(function.getFunctionBody(), [&](Block &block) {
    return succeeded(visitBlock(block));
  }));
}

LogicalResult moe::verifyDistribution(FunctionOpInterface function) {
  // A function's attributes are verified before it and its ops are.
  if (failed(function->getName().verifyInvariants(function)))
    return failure();
  for (Operation &op : function.getFunctionBody().getOps())
    if (failed(verify(&op)))
      return failure();
  if (function.isExternal())
    return success();

  // Once its collectives are expanded, the function is on its way to a target.
  if (function->walk([](CommunicateOp) { return WalkResult::interrupt(); })
          .wasInterrupted())
    return success();
  return DistributionVerifier(function).run();
}
