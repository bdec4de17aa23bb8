//===- FoldSharedReduction.cpp - One collective for a sum -----------------===//

#include "TokenGatherer.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Transforms/RegionUtils.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_FOLDSHAREDREDUCTIONPASS
#define GEN_PASS_DEF_LEAVEPARTIALPASS
#include "moe/Dialect/Moe/Transforms/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

namespace {
/// A linear function of reduced values, which nothing else uses.
struct LinearSum {
  /// Adds `op` and what feeds it, or changes nothing if it is no such function.
  LogicalResult add(Operation *op, int depth = 0);

  SmallVector<Operation *> reductions;
  /// The elementwise ops from the reductions on.
  SmallVector<Operation *> maps;
  /// Their other inputs, such as a gate.
  SmallVector<OpOperand *> factors;
};
} // namespace

/// Returns true if two reductions differ only in what they reduce.
static bool areAlike(Operation *a, Operation *b) {
  return a->getName() == b->getName() &&
         a->getPropertiesAsAttribute() == b->getPropertiesAsAttribute() &&
         llvm::equal(a->getOperands().drop_front(),
                     b->getOperands().drop_front());
}

/// Returns true if `op` is a product, by weights that every rank holds whole,
/// of an all-reduce that nothing else uses. Ahead of a reduce-scatter it would
/// have every rank's rows to multiply.
static bool projectsAllReduce(Operation *op) {
  if (!isLinearProjection(op))
    return false;
  auto product = cast<MatmulOp>(op);
  auto reduction = product.getInput().getDefiningOp<AllReduceOp>();
  auto weights = dyn_cast<BlockArgument>(product.getWeights());
  auto function = dyn_cast<func::FuncOp>(op->getParentOp());
  return reduction && reduction->hasOneUse() && function && weights &&
         weights.getOwner() == op->getBlock() &&
         !function.getArgAttr(weights.getArgNumber(), MoeDialect::kShardAttr);
}

LogicalResult LinearSum::add(Operation *op, int depth) {
  // Each op of a chain is tried as a root, and this recurses along the chain.
  constexpr int kMaxDepth = 32;
  if (isa<AllReduceOp, ReduceScatterOp>(op)) {
    if (!isRowsType(op->getResult(0).getType()) ||
        (!reductions.empty() && !areAlike(reductions.front(), op)))
      return failure();
    reductions.push_back(op);
    return success();
  }
  if (projectsAllReduce(op))
    return add(op->getOperand(0).getDefiningOp());
  if (!isColumnwise(op) || depth == kMaxDepth)
    return failure();

  LinearSum extended = *this;
  SmallVector<bool> isTerm;
  for (OpOperand &input : op->getOpOperands()) {
    Operation *producer = input.get().getDefiningOp();
    isTerm.push_back(producer && input.get().hasOneUse() &&
                     producer->getBlock() == op->getBlock() &&
                     succeeded(extended.add(producer, depth + 1)));
    if (!isTerm.back())
      extended.factors.push_back(&input);
  }
  auto isVariable = [&](OpOperand &use) {
    return isTerm[use.getOperandNumber()];
  };
  if (!cast<RowsOpInterface>(op).getLinearity(isVariable).isLinear())
    return failure();
  extended.maps.push_back(op);
  *this = std::move(extended);
  return success();
}

/// Ahead of a reduce-scatter the rows are those of all ranks, so the factors
/// must be too. It fails rather than spend a collective on that.
static LogicalResult gatherFactors(const LinearSum &sum,
                                   ReduceScatterOp reduction) {
  TokenGatherer gatherer(reduction.getAxis(), reduction.getCounts());
  for (auto gather : reduction->getBlock()->getOps<AllGatherOp>())
    if (llvm::all_of(sum.maps, [&](Operation *map) {
          return gather->isBeforeInBlock(map);
        }))
      gatherer.reuse(gather);
  if (!llvm::all_of(sum.factors, [&](OpOperand *factor) {
        Operation *producer = factor->get().getDefiningOp();
        return gatherer.isAtHand(factor->get()) &&
               (!producer || producer->getBlock() == reduction->getBlock());
      }))
    return failure();
  for (OpOperand *factor : sum.factors)
    factor->set(gatherer.get(factor->get()));
  return success();
}

/// Moves the reductions that feed `root` past it, if there are at least
/// `least`.
static bool foldInto(Operation *root, size_t least) {
  LinearSum sum;
  if ((!isColumnwise(root) && !isa<MatmulOp>(root)) || failed(sum.add(root)) ||
      sum.reductions.size() < least)
    return false;
  auto scatter = dyn_cast<ReduceScatterOp>(sum.reductions.front());
  if (scatter && failed(gatherFactors(sum, scatter)))
    return false;

  OpBuilder b(root->getContext());
  b.setInsertionPointAfter(root);
  Value partial = root->getResult(0);
  Operation *folded = b.clone(*sum.reductions.front());
  partial.replaceAllUsesWith(folded->getResult(0));
  folded->setOperand(0, partial);
  folded->getResult(0).setType(partial.getType());
  folded->setLoc(root->getLoc());
  for (Operation *reduction : sum.reductions) {
    reduction->getResult(0).replaceAllUsesWith(reduction->getOperand(0));
    reduction->erase();
  }
  return true;
}

namespace {
struct FoldSharedReductionPass
    : moe::impl::FoldSharedReductionPassBase<FoldSharedReductionPass> {
  void runOnOperation() override {
    // A folded sum may be a term of a later one, so earlier ops go first.
    SmallVector<Operation *> roots;
    getOperation()->walk([&](ElementwiseOp op) { roots.push_back(op); });
    bool isChanged = false;
    for (Operation *root : roots)
      isChanged |= foldInto(root, /*least=*/2);
    if (!isChanged)
      return markAllAnalysesPreserved();
    // Gates that were computed again for gathered tokens leave the old ones.
    IRRewriter rewriter(&getContext());
    (void)runRegionDCE(rewriter, getOperation()->getRegions());
  }
};

struct LeavePartialPass : moe::impl::LeavePartialPassBase<LeavePartialPass> {
  LogicalResult leavePartial(func::FuncOp function) {
    MeshAttr mesh = MeshAttr::lookup(function);
    if (!mesh || function.getNumResults() == 0 ||
        function.getResultAttr(0, MoeDialect::kPartialAttr))
      return success();
    if (mesh.splitsTokens())
      return emitError(function.getLoc())
             << "a partial result needs replicated dispatch, but the dispatch "
             << "is " << stringifyDispatchMode(mesh.getDispatch());

    OpOperand &output = function.front().getTerminator()->getOpOperand(0);
    if (Operation *last = output.get().getDefiningOp())
      foldInto(last, /*least=*/1);
    auto reduction = output.get().getDefiningOp<AllReduceOp>();
    if (!reduction ||
        mesh.getSize(reduction.getAxis()) != mesh.getSize(Axis::All))
      return emitError(output.get().getLoc())
             << "the output cannot be left partial: it is not linear in values "
                "that are reduced over all ranks and used nowhere else";
    output.set(reduction.getInput());
    if (reduction->use_empty())
      reduction.erase();
    function.setResultAttr(0, MoeDialect::kPartialAttr,
                           UnitAttr::get(&getContext()));
    return success();
  }

  void runOnOperation() override {
    FailureOr<func::FuncOp> function = getLayerFunction(getOperation());
    if (failed(function) || failed(leavePartial(*function)))
      signalPassFailure();
  }
};
} // namespace
