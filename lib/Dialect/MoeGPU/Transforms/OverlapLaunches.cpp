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
  if (auto together = dyn_cast_if_present<TogetherOp>(previous))
    previous = together.getKernelOps().front();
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
        if (buffer && isa<MemRefType>(buffer.getType()) &&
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

  /// Encodes the tokens while their plan is made, in the same launch.
  void joinPlan(EncodeOp op) {
    Operation *plan = getPreviousEffect(op);
    if (!isa_and_present<OrderOp, RouteAndOrderOp>(plan) ||
        isa<TogetherOp>(op->getParentOp()) ||
        !writesNone(plan, {op.getInput(), op.getScale(), op.getOutput()}) ||
        !writesNone(op, llvm::to_vector(plan->getOperands())))
      return;
    OpBuilder b(op);
    auto together = TogetherOp::create(b, plan->getLoc());
    for (Operation &between : llvm::make_early_inc_range(
             llvm::make_range(plan->getIterator(), together->getIterator())))
      if (isa<memref::DeallocOp>(between))
        between.moveAfter(together);
    Block &body = together.getBody().emplaceBlock();
    plan->moveBefore(&body, body.end());
    op->moveBefore(&body, body.end());
  }

  void runOnOperation() override {
    TargetAttr target = TargetAttr::require(getOperation());
    if (!target)
      return signalPassFailure();
    if (!target.getDependentLaunch())
      return;
    getOperation().walk([&](EncodeOp op) { joinPlan(op); });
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
