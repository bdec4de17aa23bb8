//===- MergeSharedExpert.cpp - One more expert for a plan -----------------===//

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"
#include "moe/Dialect/MoeGPU/Utils/Destinations.h"

namespace mlir::moegpu {
#define GEN_PASS_DEF_MERGESHAREDEXPERTPASS
#include "moe/Dialect/MoeGPU/Transforms/Passes.h.inc"
} // namespace mlir::moegpu

using namespace mlir;
using namespace mlir::moegpu;

namespace {
/// A grouped matmul, and the dense one that will be fused into it.
struct Pair {
  MatmulOp grouped, dense;
};
} // namespace

static bool isSameButForExperts(Value grouped, Value dense) {
  if (!grouped || !dense)
    return grouped == dense;
  auto type = cast<RankedTensorType>(grouped.getType());
  return type.clone(type.getShape().drop_front()) == dense.getType();
}

static bool canFuse(Pair pair, DominanceInfo &dominance) {
  auto &[grouped, dense] = pair;
  if (!grouped || !dense || dense.getTiles() || dense.getSources() ||
      grouped.getBias() || dense.getBias() ||
      grouped->getBlock() != dense->getBlock())
    return false;
  // Other tensors of the epilogues would need the new rows too.
  for (MatmulOp op : {grouped, dense})
    if (!op.getInputs().empty() || op.getOutputs().size() > 1 ||
        !op.getExtension().empty() || op.getExpanded())
      return false;
  for (Value operand :
       {dense.getWeights(), dense.getScales(), dense.getChannelScales()})
    if (operand && !dominance.properlyDominates(operand, grouped))
      return false;
  return isSameButForExperts(grouped.getWeights(), dense.getWeights()) &&
         isSameButForExperts(grouped.getScales(), dense.getScales()) &&
         grouped.getOutput().getType() == dense.getOutput().getType() &&
         grouped.getOutputScale() == dense.getOutputScale() &&
         grouped.getGating() == dense.getGating() &&
         grouped.getFormat() == dense.getFormat() &&
         grouped.getTransposed() == dense.getTransposed() &&
         grouped.getEncoding() == dense.getEncoding() &&
         OperationEquivalence::isRegionEquivalentTo(
             &grouped.getEpilogues()[0], &dense.getEpilogues()[0],
             OperationEquivalence::IgnoreLocations);
}

static MatmulOp getOnlyUser(MatmulOp op) {
  return op->hasOneUse() ? dyn_cast<MatmulOp>(*op->user_begin()) : nullptr;
}

/// Follows both chains to their ends. Returns nothing if they differ, or if the
/// grouped rows go anywhere but to a combine, which finds them by the plan.
static SmallVector<Pair> matchChains(Pair pair, DominanceInfo &dominance) {
  SmallVector<Pair> chain;
  for (; pair.grouped || pair.dense;
       pair = {getOnlyUser(pair.grouped), getOnlyUser(pair.dense)}) {
    if (!canFuse(pair, dominance))
      return {};
    chain.push_back(pair);
  }
  auto [grouped, dense] = chain.back();
  for (Operation *user : dense->getUsers())
    if (!dominance.properlyDominates(grouped.getOperation(), user))
      return {};
  if (!grouped->hasOneUse() || !isa<CombineOp>(*grouped->user_begin()))
    return {};
  return chain;
}

template <typename OpT>
static void merge(OpT order, ArrayRef<Pair> chain) {
  KernelBuilder b(order.getLoc(), order);
  Int tokens = b(getRowCount(b, order.getPositions()));
  Int rows = tokens * (moe::getWidth(order.getPositions()) + 1);
  auto resize = [&](OpOperand &destination, Value size) {
    destination.set(createEmpty(b, destination.get().getType(), size));
  };
  order.setShared(true);
  resize(order.getSourcesMutable(), rows);
  resize(order.getTilesMutable(),
         countTileEntries(rows, moe::getWidth(order.getCounts()) + 1));
  for (auto [grouped, dense] : chain) {
    resize(grouped.getOutputsMutable()[0], rows);
    grouped.getSharedWeightsMutable().assign(dense.getWeights());
    if (dense.getScales())
      grouped.getSharedScalesMutable().assign(dense.getScales());
    if (dense.getChannelScales())
      grouped.getSharedChannelScalesMutable().assign(dense.getChannelScales());
  }

  auto [grouped, dense] = chain.back();
  b.setInsertionPointAfter(grouped);
  OpFoldResult zero = b.getIndexAttr(0), one = b.getIndexAttr(1);
  dense->replaceAllUsesWith(tensor::ExtractSliceOp::create(
      b, grouped.getResult(0), {zero, zero},
      {Value(tokens), b.getIndexAttr(moe::getWidth(grouped.getOutput()))},
      {one, one}));
  for (Pair pair : llvm::reverse(chain))
    pair.dense.erase();
}

template <typename OpT>
static void mergeIntoPlan(OpT order, DominanceInfo &dominance) {
  // Whatever else reads the plan does not know of the new rows.
  auto kernel = cast<DestinationStyleOpInterface>(*order);
  Value sources = kernel.getTiedOpResult(&order.getSourcesMutable());
  Value tiles = kernel.getTiedOpResult(&order.getTilesMutable());
  Value positions = kernel.getTiedOpResult(&order.getPositionsMutable());
  if (order.getShared() || order.getStable() || !sources.hasOneUse() ||
      !positions.hasOneUse())
    return;
  auto first = dyn_cast<MatmulOp>(*sources.user_begin());
  if (!first)
    return;
  for (Operation *user : first.getInput().getUsers()) {
    auto dense = dyn_cast<MatmulOp>(user);
    SmallVector<Pair> chain = matchChains({first, dense}, dominance);
    if (!chain.empty() && chain.size() == tiles.getNumUses())
      return merge(order, chain);
  }
}

namespace {
struct MergeSharedExpertPass
    : moegpu::impl::MergeSharedExpertPassBase<MergeSharedExpertPass> {
  template <typename OpT>
  void mergeIntoPlans() {
    SmallVector<OpT> plans;
    getOperation().walk([&](OpT op) {
      if (op.hasPureTensorSemantics())
        plans.push_back(op);
    });
    for (OpT plan : plans)
      mergeIntoPlan(plan, getAnalysis<DominanceInfo>());
  }

  void runOnOperation() override {
    mergeIntoPlans<OrderOp>();
    mergeIntoPlans<RouteAndOrderOp>();
  }
};
} // namespace
