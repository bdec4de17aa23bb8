//===- Shard.cpp - One rank's part of a layer -----------------------------===//

#include "HiddenLayer.h"
#include "TiedWeights.h"
#include "TokenExchange.h"
#include "TokenGatherer.h"
#include "Weights.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_SHARDPASS
#include "moe/Dialect/Moe/Transforms/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

namespace {
/// A dispatch, and the ops that use its plan.
struct RoutedExperts {
  static FailureOr<RoutedExperts> find(DispatchOp dispatch);

  DispatchOp dispatch;
  SmallVector<ExpertMatmulOp> matmuls;
  SmallVector<ExpertLookupOp> lookups;
  SmallVector<CombineOp> combines;
  SmallVector<ExpertCountsOp> counts;
};

class Sharder {
public:
  Sharder(func::FuncOp function, MeshAttr mesh, int64_t fixedCapacity)
      : function(function), mesh(mesh), fixedCapacity(fixedCapacity) {}

  LogicalResult run();

private:
  LogicalResult shardRouted(DispatchOp dispatch);
  LogicalResult splitByExperts(RoutedExperts &experts);
  LogicalResult splitByColumns(RoutedExperts &experts);
  void dispatchLocally(RoutedExperts &experts, Value tokens, Value ids,
                       Value weights);
  void exchangeTokens(RoutedExperts &experts);
  void shardDense(MatmulOp down, bool needsActivation);

  std::optional<HiddenLayer> findUnsplit(MatmulOpInterface down) const;
  void split(HiddenLayer &layer, Axis axis);
  bool followsActivation(MatmulOpInterface op) const;

  ValueRange getRankTokens(Axis axis);
  void gather(OpOperand &operand, Axis axis);
  void complete(Value partial, Axis axis);

  func::FuncOp function;
  MeshAttr mesh;
  int64_t fixedCapacity;
  Value placement;
  /// The products whose matrices have been cut.
  DenseSet<Operation *> cutProducts;
  DenseMap<Axis, RankTokensOp> rankTokens;
  DenseMap<Axis, TokenGatherer> gatherers;
};
} // namespace

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

ValueRange Sharder::getRankTokens(Axis axis) {
  RankTokensOp &op = rankTokens[axis];
  if (!op) {
    auto b = OpBuilder::atBlockBegin(&function.front());
    op = RankTokensOp::create(b, function.getLoc(), mesh, axis);
  }
  return op.getCounts();
}

/// Makes `operand` hold the tokens of all the ranks of `axis`.
void Sharder::gather(OpOperand &operand, Axis axis) {
  if (!mesh.splitsTokens())
    return;
  TokenGatherer &gatherer =
      gatherers.try_emplace(axis, axis, getRankTokens(axis)).first->second;
  operand.set(gatherer.get(operand.get()));
}

/// Makes the users of `partial` see its sum over `axis`, for this rank's
/// tokens.
void Sharder::complete(Value partial, Axis axis) {
  ImplicitLocOpBuilder b(partial.getLoc(), partial.getContext());
  b.setInsertionPointAfterValue(partial);
  Operation *sum;
  if (mesh.splitsTokens() && isRowsType(partial.getType()))
    sum = ReduceScatterOp::create(b, partial.getType(), axis, partial,
                                  getRankTokens(axis));
  else
    sum = AllReduceOp::create(b, partial.getType(), axis, partial);
  partial.replaceAllUsesExcept(sum->getResult(0), sum);
}

//===----------------------------------------------------------------------===//
// Hidden layers
//===----------------------------------------------------------------------===//

std::optional<HiddenLayer> Sharder::findUnsplit(MatmulOpInterface down) const {
  std::optional<HiddenLayer> layer = HiddenLayer::find(down);
  auto isCut = [&](Operation *op) { return cutProducts.contains(op); };
  if (!layer || llvm::any_of(layer->getUps(), isCut) ||
      llvm::any_of(layer->getDowns(), isCut))
    return std::nullopt;
  return layer;
}

void Sharder::split(HiddenLayer &layer, Axis axis) {
  layer.split(mesh, axis);
  cutProducts.insert_range(layer.getUps());
  cutProducts.insert_range(layer.getDowns());
}

/// Returns true if `op` is the second half of a low-rank product, whose first
/// half reads an activation. The cut is then there, and `op` stays whole.
bool Sharder::followsActivation(MatmulOpInterface op) const {
  std::optional<HiddenLayer> lowRank = HiddenLayer::find(op);
  FormatAttr format = op.getFormatAttr();
  if (!lowRank || lowRank->hasActivation() ||
      (format && format.quantizesInput()))
    return false;
  return llvm::all_of(lowRank->getUps(), [&](Operation *first) {
    if (cutProducts.contains(first))
      return true;
    std::optional<HiddenLayer> layer =
        findUnsplit(cast<MatmulOpInterface>(first));
    return layer && layer->hasActivation();
  });
}

//===----------------------------------------------------------------------===//
// Routed experts
//===----------------------------------------------------------------------===//

FailureOr<RoutedExperts> RoutedExperts::find(DispatchOp dispatch) {
  RoutedExperts experts;
  experts.dispatch = dispatch;
  for (Operation *user : dispatch.getPlan().getUsers()) {
    if (!isa<CombineOp, ExpertCountsOp, ExpertLookupOp, ExpertMatmulOp>(user) ||
        user->getBlock() != dispatch->getBlock())
      return user->emitOpError() << "cannot be sharded: only the moe ops of "
                                    "its own block may use a plan";
  }
  for (Operation &op : *dispatch->getBlock()) {
    if (!llvm::is_contained(op.getOperands(), dispatch.getPlan()))
      continue;
    if (auto matmul = dyn_cast<ExpertMatmulOp>(op))
      experts.matmuls.push_back(matmul);
    else if (auto lookup = dyn_cast<ExpertLookupOp>(op))
      experts.lookups.push_back(lookup);
    else if (auto combine = dyn_cast<CombineOp>(op))
      experts.combines.push_back(combine);
    else
      experts.counts.push_back(cast<ExpertCountsOp>(op));
  }
  return experts;
}

LogicalResult Sharder::splitByExperts(RoutedExperts &experts) {
  int64_t count = experts.dispatch.getPlan().getType().getNumExperts();
  Builder b(function);
  if (!placement) {
    unsigned index = function.getNumArguments();
    NamedAttribute attrs[] = {
        {MoeDialect::kNameAttr, b.getStringAttr("expert_placement")},
        {MoeDialect::kPlacementAttr, b.getUnitAttr()}};
    if (failed(function.insertArgument(
            index, RankedTensorType::get(count, b.getI32Type()),
            b.getDictionaryAttr(attrs), function.getLoc())))
      return failure();
    placement = function.getArgument(index);
  }
  if (getWidth(placement) != count)
    return experts.dispatch.emitOpError()
           << "has " << count << " experts, but the layer's one placement has "
           << getWidth(placement);

  SmallVector<std::pair<Operation *, SmallVector<Value>>> owners;
  for (ExpertMatmulOp matmul : experts.matmuls)
    owners.emplace_back(matmul, getWeightTensors(matmul));
  for (ExpertLookupOp lookup : experts.lookups)
    owners.push_back({lookup, {lookup.getTable()}});
  auto split = b.getAttr<SplitAttr>(/*dim=*/0, count, Axis::EP, /*parts=*/1,
                                    /*once=*/false);
  for (auto &[op, weights] : owners) {
    if (!llvm::all_of(weights, isOwnWeight))
      return op->emitOpError() << "cannot be split over 'ep': its weights "
                                  "must be arguments of the function";
    for (Value weight : weights)
      splitWeight(weight, split, mesh.getShare(count, Axis::EP));
  }
  return success();
}

LogicalResult Sharder::splitByColumns(RoutedExperts &experts) {
  // Each of these values is to become partial.
  SetVector<Value> rows;
  for (CombineOp combine : experts.combines)
    rows.insert(combine.getRows());
  for (size_t next = 0; next < rows.size(); ++next) {
    Operation *op = rows[next].getDefiningOp();
    if (isColumnwise(op)) {
      rows.insert_range(llvm::make_filter_range(
          op->getOperands(), [](Value input) { return getWidth(input) > 1; }));
      if (auto elementwise = dyn_cast<ElementwiseOp>(op))
        countBiasesOnce(elementwise, Axis::TP);
    }
    if (op && !isa<MoeDialect>(op->getDialect()))
      return op->emitOpError()
             << "cannot be split over 'tp': it takes an expert's whole result, "
                "of which each rank would have a term; split over 'ep' instead";
    auto down = dyn_cast_if_present<MatmulOpInterface>(op);
    if (!down || cutProducts.contains(op))
      continue;
    if (followsActivation(down)) {
      rows.insert(down.getInput());
      if (down.getBias())
        leaveToOneRank(down.getBias(), Axis::TP);
    } else if (std::optional<HiddenLayer> layer = findUnsplit(down)) {
      split(*layer, Axis::TP);
    } else {
      return op->emitOpError()
             << "cannot be split over 'tp': its input must come from other "
                "products by way of elementwise ops, only products may use it, "
                "and their weights must be arguments of the function";
    }
  }
  return success();
}

/// Moves the products and combines to a dispatch of `tokens` to this rank's
/// experts. The counts stay with the old plan, which has all the experts.
void Sharder::dispatchLocally(RoutedExperts &experts, Value tokens, Value ids,
                              Value weights) {
  DispatchOp old = experts.dispatch;
  ImplicitLocOpBuilder b(old.getLoc(), old);
  PlanType plan = old.getPlan().getType();
  if (placement)
    ids = LocalIdsOp::create(b, ids.getType(), ids, placement);
  auto local = DispatchOp::create(
      b, tokens.getType(),
      b.getType<PlanType>(plan.getTopK(),
                          mesh.getShare(plan.getNumExperts(), Axis::EP)),
      tokens, ids, weights);
  old.getRows().replaceAllUsesWith(local.getRows());
  old.getPlan().replaceUsesWithIf(local.getPlan(), [](OpOperand &use) {
    return !isa<ExpertCountsOp>(use.getOwner());
  });
}

void Sharder::exchangeTokens(RoutedExperts &experts) {
  DispatchOp dispatch = experts.dispatch;
  TokenExchange exchange(dispatch,
                         {getRankTokens(Axis::All), placement, fixedCapacity});
  Value ids = exchange.send(dispatch.getIds(), dispatch);
  Value weights = dispatch.getWeights();
  if (weights)
    weights = exchange.send(weights, dispatch);
  for (CombineOp combine : experts.combines) {
    if (!combine.getWeights())
      continue;
    // Weights that are ready go with the ids, so that nothing is sent between
    // the products and their combine.
    Operation *source = combine.getWeights().getDefiningOp();
    bool isReady = !source || source->isBeforeInBlock(dispatch);
    combine.getWeightsMutable().assign(exchange.send(
        combine.getWeights(), isReady ? dispatch.getOperation() : combine));
  }
  dispatchLocally(experts, exchange.getReceivedTokens(), ids, weights);
  for (CombineOp combine : experts.combines)
    exchange.sendBack(combine);
}

LogicalResult Sharder::shardRouted(DispatchOp dispatch) {
  FailureOr<RoutedExperts> experts = RoutedExperts::find(dispatch);
  if (failed(experts))
    return failure();
  // Dimension 0 goes first, as a weight lists its splits in order.
  if ((mesh.getEp() > 1 && failed(splitByExperts(*experts))) ||
      (mesh.getTp() > 1 && failed(splitByColumns(*experts))))
    return failure();

  if (mesh.getDispatch() == DispatchMode::AllToAll) {
    exchangeTokens(*experts);
    for (ExpertCountsOp counts : experts->counts)
      complete(counts, Axis::All);
    return success();
  }
  for (OpOperand &operand : dispatch->getOpOperands())
    gather(operand, Axis::All);
  if (placement)
    dispatchLocally(*experts, dispatch.getInput(), dispatch.getIds(),
                    dispatch.getWeights());
  for (CombineOp combine : experts->combines) {
    for (OpOperand &weights : combine.getWeightsMutable())
      gather(weights, Axis::All);
    complete(combine, Axis::All);
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Shared experts
//===----------------------------------------------------------------------===//

void Sharder::shardDense(MatmulOp down, bool needsActivation) {
  // To gather every rank's tokens would undo what all-to-all saves.
  Axis axis =
      mesh.getDispatch() == DispatchMode::AllToAll ? Axis::TP : Axis::All;
  std::optional<RowSpace> space = getRowSpace(down);
  std::optional<HiddenLayer> layer = findUnsplit(down);
  if (mesh.getSize(axis) == 1 || !space || !space->isTokens() || !layer ||
      (needsActivation && !layer->hasActivation()))
    return;
  split(*layer, axis);
  for (OpOperand *input : layer->getInputs())
    gather(*input, axis);
  for (Operation *product : layer->getDowns())
    complete(product->getResult(0), axis);
}

//===----------------------------------------------------------------------===//
// Pass
//===----------------------------------------------------------------------===//

LogicalResult Sharder::run() {
  // A collective would keep dead code alive.
  IRRewriter rewriter(function);
  (void)runRegionDCE(rewriter, function->getRegions());
  function->setAttr(MoeDialect::kMeshAttr, mesh);
  TiedWeights tied(function);

  SmallVector<Operation *> ops;
  function.walk([&](Operation *op) {
    if (isa<DispatchOp, MatmulOp>(op))
      ops.push_back(op);
  });
  for (Operation *op : ops) {
    if (op->getParentOp() != function)
      return op->emitOpError()
             << "is inside '" << op->getParentOp()->getName()
             << "', but a layer is sharded before it is cut into parts";
    if (auto down = dyn_cast<MatmulOp>(op))
      shardDense(down, /*needsActivation=*/true);
    else if (failed(shardRouted(cast<DispatchOp>(op))))
      return failure();
  }
  // A low-rank branch of a product that is cut must not be cut along its rank.
  for (Operation *op : ops)
    if (auto down = dyn_cast<MatmulOp>(op))
      shardDense(down, /*needsActivation=*/false);

  (void)runRegionDCE(rewriter, function->getRegions());
  function.setType(rewriter.getFunctionType(function.front().getArgumentTypes(),
                                            function.getResultTypes()));
  tied.tie();
  return success();
}

namespace {
struct ShardPass : moe::impl::ShardPassBase<ShardPass> {
  using Base::Base;

  LogicalResult shard(ModuleOp module) {
    auto emitBadOption = [&] {
      return emitError(UnknownLoc::get(&getContext()));
    };
    std::optional<DispatchMode> mode = symbolizeDispatchMode(dispatch);
    if (!mode)
      return emitBadOption() << "dispatch is '" << dispatch
                             << "', but must be replicated, all-gather or "
                                "all-to-all";
    if (fixedCapacity < 0)
      return emitBadOption()
             << "the fixed capacity is " << fixedCapacity.getValue()
             << ", but cannot be negative";
    if (tp == 1 && ep == 1)
      return success();
    auto mesh = MeshAttr::getChecked(emitBadOption, &getContext(),
                                     tp.getValue(), ep.getValue(), *mode);
    FailureOr<func::FuncOp> function = getLayerFunction(module);
    if (!mesh || failed(function))
      return failure();
    if (MeshAttr earlier = MeshAttr::lookup(*function))
      return emitError(function->getLoc())
             << "the layer is already sharded, over " << earlier;
    if ((*function)->hasAttr(MoeDialect::kBackwardAttr))
      return emitError(function->getLoc())
             << "a layer is sharded before it is differentiated, not after";
    return Sharder(*function, mesh, fixedCapacity).run();
  }

  void runOnOperation() override {
    if (failed(shard(getOperation())))
      signalPassFailure();
  }
};
} // namespace
