//===- OverlapLaunches.cpp - Loading before the last kernel ends ----------===//

#include "Accesses.h"
#include "mlir/Analysis/AliasAnalysis.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"

namespace mlir::moegpu {
#define GEN_PASS_DEF_OVERLAPLAUNCHESPASS
#include "moe/Dialect/MoeGPU/Transforms/Passes.h.inc"
} // namespace mlir::moegpu

using namespace mlir;
using namespace mlir::moegpu;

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
  if (auto together = dyn_cast_if_present<TogetherOp>(previous)) {
    // Only the first op's inputs are final before the launch.
    previous = together.getKernelOps().front();
  }
  if (auto plan = dyn_cast_if_present<OrderOp>(previous))
    return prefetch(plan, {plan.getIds()});
  auto plan = dyn_cast_if_present<RouteAndOrderOp>(previous);
  if (!plan)
    return;
  if (plan.getGiven())
    prefetch(plan, {plan.getGiven()});
  else if (moe::getWidth(plan.getLogits()) <= kMaxRoutedExperts)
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
    return isa_and_present<MatmulOp, EncodeOp>(previous) &&
           writesNone(previous, buffers);
  }

  void runOnOperation() override {
    TargetAttr target = TargetAttr::require(getOperation());
    if (!target)
      return signalPassFailure();
    if (!target.getDependentLaunch())
      return;
    getOperation().walk([&](MatmulOp op) {
      op.setPrologue(areReady(
          op,
          {op.getTiles(), op.getWeights(), op.getScales(), op.getBias(),
           op.getSharedWeights(), op.getSharedScales(), op.getChannelScales(),
           op.getSharedChannelScales(), op.getOutputScale(),
           op.getExtension().empty() ? Value() : op.getExtension().back()}));
      addPrefetch(op);
    });
    getOperation().walk([&](CombineOp op) {
      op.setPrologue(areReady(op, {op.getPositions(), op.getWeights()}));
    });
  }
};
} // namespace
