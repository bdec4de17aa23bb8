//===- OverlapLaunches.cpp - Loading before the last kernel ends ----------===//

#include "mlir/Analysis/AliasAnalysis.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"

namespace mlir::moegpu {
#define GEN_PASS_DEF_OVERLAPLAUNCHESPASS
#include "moe/Dialect/MoeGPU/Transforms/Passes.h.inc"
} // namespace mlir::moegpu

using namespace mlir;
using namespace mlir::moegpu;

/// Returns the op that runs just before `op`, unless it lies in another block.
/// A change of stream or a wait for an event counts as one.
static Operation *getPreviousEffect(Operation *op) {
  do
    op = op->getPrevNode();
  while (op && (isMemoryEffectFree(op) ||
                isa<memref::AllocOp, memref::DeallocOp>(op)));
  return op;
}

/// Scores rise with their logits, so unless they are added to something, a
/// prefetch can do without them.
static RoutingAttr simplifyRouting(RouteAndOrderOp plan) {
  RoutingAttr routing = plan.getRouting();
  bool byLogits =
      routing.getByLogits() || (!plan.getBias() && !routing.getGroups());
  return RoutingAttr::get(plan.getContext(), routing.getScore(),
                          routing.getGroups(), /*renormalize=*/nullptr,
                          /*clamp=*/false, byLogits);
}

/// Gives `op` hints to its experts, if its plan has only just been made. What
/// that was made from is final by the time that `op` starts.
static void addPrefetch(MatmulOp op) {
  // Beyond this, routing needs more registers than a matmul can spare.
  constexpr int64_t kMaxRoutedExperts = 512;
  if (!op.getTiles() || op.getTransposed())
    return;
  auto prefetch = [&](auto plan, SmallVector<Value> hints,
                      RoutingAttr routing = nullptr) {
    // Under a map, most of the first token's experts are other ranks'.
    if (plan.getTiles() != op.getTiles() || plan.getExpertMap())
      return;
    llvm::erase(hints, Value());
    op.getHintsMutable().assign(hints);
    op.setPrefetchAttr(PrefetchAttr::get(
        op.getContext(), moe::getWidth(plan.getIds()), routing));
  };

  Operation *previous = getPreviousEffect(op);
  if (isa_and_present<QuantizeOp>(previous))
    previous = getPreviousEffect(previous);
  if (auto plan = dyn_cast_if_present<OrderOp>(previous))
    return prefetch(plan, {plan.getIds()});
  auto plan = dyn_cast_if_present<RouteAndOrderOp>(previous);
  if (!plan)
    return;
  if (plan.getGiven())
    prefetch(plan, {plan.getGiven()});
  else if (op.getNumExperts() <= kMaxRoutedExperts)
    prefetch(plan, {plan.getLogits(), plan.getBias()}, simplifyRouting(plan));
}

namespace {
struct OverlapLaunchesPass
    : moegpu::impl::OverlapLaunchesPassBase<OverlapLaunchesPass> {
  bool writesNone(Operation *op, ArrayRef<Value> buffers) {
    for (Value output : cast<DestinationStyleOpInterface>(op).getDpsInits())
      for (Value buffer : buffers)
        if (buffer &&
            !getAnalysis<AliasAnalysis>().alias(output, buffer).isNo())
          return false;
    return true;
  }

  /// Returns true if `buffers` are final by the time that `op` starts.
  bool areReady(Operation *op, ArrayRef<Value> buffers) {
    // These are always one launch, and are skipped only without tokens.
    Operation *previous = getPreviousEffect(op);
    if (!isa_and_present<MatmulOp, QuantizeOp>(previous))
      return false;
    auto quantize = dyn_cast<QuantizeOp>(previous);
    return writesNone(previous, buffers) &&
           (!quantize || !quantize.getEarly() ||
            writesNone(getPreviousEffect(previous), buffers));
  }

  void runOnOperation() override {
    TargetAttr target = TargetAttr::require(getOperation());
    if (!target)
      return signalPassFailure();
    if (!target.getDependentLaunch())
      return;
    // Memory would idle for as long as a plan is made and rows are quantised.
    getOperation().walk([&](QuantizeOp op) {
      Operation *plan = getPreviousEffect(op);
      if (!isa_and_present<OrderOp, RouteAndOrderOp>(plan))
        return;
      op.setEarly(true);
      op.setPrologue(writesNone(plan, {op.getInput(), op.getScale()}));
    });
    getOperation().walk([&](MatmulOp op) {
      op.setPrologue(
          areReady(op, {op.getTiles(), op.getWeights(), op.getScales(),
                        op.getBias(), op.getSharedWeights(),
                        op.getSharedScales(), op.getOutputScale()}));
      addPrefetch(op);
    });
    getOperation().walk([&](CombineOp op) {
      op.setPrologue(areReady(op, {op.getPositions(), op.getWeights()}));
    });
  }
};
} // namespace
