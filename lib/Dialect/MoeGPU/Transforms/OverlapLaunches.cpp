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
    // A matmul is always one launch, and is skipped only without tokens.
    auto previous = dyn_cast_if_present<MatmulOp>(getPreviousEffect(op));
    return previous && llvm::all_of(buffers, [&](Value buffer) {
             return !buffer || getAnalysis<AliasAnalysis>()
                                   .alias(previous.getOutput(), buffer)
                                   .isNo();
           });
  }

  void runOnOperation() override {
    getOperation().walk([&](MatmulOp op) {
      op.setEarly(areReady(op, {op.getTiles(), op.getWeights()}));
    });
    getOperation().walk([&](CombineOp op) {
      op.setEarly(areReady(op, {op.getPositions(), op.getWeights()}));
    });
  }
};
} // namespace
