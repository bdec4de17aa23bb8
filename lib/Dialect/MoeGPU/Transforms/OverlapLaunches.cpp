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

namespace {
struct OverlapLaunchesPass
    : moegpu::impl::OverlapLaunchesPassBase<OverlapLaunchesPass> {
  /// Returns true if `buffers` are final by the time that `op` starts.
  bool areReady(Operation *op, ArrayRef<Value> buffers) {
    // These are always one launch, and are skipped only without tokens.
    Operation *previous = getPreviousEffect(op);
    if (!isa_and_present<MatmulOp, QuantizeOp>(previous))
      return false;
    Value output = cast<DestinationStyleOpInterface>(previous).getDpsInits()[0];
    return llvm::all_of(buffers, [&](Value buffer) {
      return !buffer ||
             getAnalysis<AliasAnalysis>().alias(output, buffer).isNo();
    });
  }

  void runOnOperation() override {
    getOperation().walk([&](MatmulOp op) {
      op.setEarly(areReady(op, {op.getTiles(), op.getWeights(), op.getScales(),
                                op.getBias(), op.getSharedWeights(),
                                op.getSharedScales(), op.getOutputScale()}));
    });
    getOperation().walk([&](CombineOp op) {
      op.setEarly(areReady(op, {op.getPositions(), op.getWeights()}));
    });
  }
};
} // namespace
