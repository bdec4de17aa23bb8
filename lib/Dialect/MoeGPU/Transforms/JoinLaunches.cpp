//===- JoinLaunches.cpp - One launch around an ordering -------------------===//

#include "Accesses.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"

#include <deque>

namespace mlir::moegpu {
#define GEN_PASS_DEF_JOINLAUNCHESPASS
#include "moe/Dialect/MoeGPU/Transforms/Passes.h.inc"
} // namespace mlir::moegpu

using namespace mlir;
using namespace mlir::moegpu;

namespace {
/// The kernel ops of one launch, in their order.
class Launch {
public:
  template <typename OpT>
  explicit Launch(OpT ordering);

  void join();

private:
  bool takeIfTokenwise(Operation *op);
  bool isIndependent(Operation *op) const;

  std::deque<Operation *> ops;
  /// The buffers of which a token's warp touches only that token's row.
  SetVector<Value> rows;
};
} // namespace

/// Returns true if `op` shares no buffer with the launch that either writes,
/// but for the `rows`.
bool Launch::isIndependent(Operation *op) const {
  auto getOthers = [&](Operation *op) {
    std::optional<Accesses> accesses = getAccesses(op);
    if (accesses && !isa<EncodeOp>(op))
      llvm::erase_if(*accesses, [&](const Access &access) {
        return rows.contains(access.view);
      });
    return accesses;
  };
  std::optional<Accesses> own = getOthers(op);
  return own && llvm::all_of(ops, [&](Operation *other) {
           std::optional<Accesses> theirs =
               isa<EncodeOp>(op) ? getAccesses(other) : getOthers(other);
           return theirs && !conflict(*own, *theirs);
         });
}

/// An op that shares rows with the launch has no more tokens than that.
bool Launch::takeIfTokenwise(Operation *op) {
  auto rowwise = dyn_cast_if_present<RowwiseOp>(op);
  bool isForWarp = rowwise
                       ? rowwise.isWarpwise() &&
                             moe::hasDynamicRows(rowwise.getOutputs().front())
                       : isa_and_present<RouteOp>(op);
  auto isShared = [&](Value operand) { return rows.contains(operand); };
  if (!isForWarp || llvm::none_of(op->getOperands(), isShared) ||
      !isIndependent(op))
    return false;
  rows.insert_range(
      llvm::make_filter_range(op->getOperands(), moe::hasDynamicRows));
  return true;
}

template <typename OpT>
Launch::Launch(OpT ordering) : ops{ordering} {
  rows.insert(ordering.getIds());
  if constexpr (std::is_same_v<OpT, RouteAndOrderOp>)
    rows.insert_range(
        ArrayRef<Value>{ordering.getLogits(), ordering.getWeights()});
  while (takeIfTokenwise(getPreviousEffect(ops.front())))
    ops.push_front(getPreviousEffect(ops.front()));
  while (takeIfTokenwise(getNextEffect(ops.back())))
    ops.push_back(getNextEffect(ops.back()));
  if (Operation *next = getNextEffect(ops.back());
      isa_and_present<EncodeOp>(next) && isIndependent(next))
    ops.push_back(next);
}

void Launch::join() {
  if (ops.size() == 1)
    return;
  OpBuilder b(ops.back());
  auto together = TogetherOp::create(b, ops.front()->getLoc());
  for (Operation &between : llvm::make_early_inc_range(llvm::make_range(
           ops.front()->getIterator(), together->getIterator())))
    if (isa<memref::DeallocOp>(between))
      between.moveAfter(together);
  Block &body = together.getBody().emplaceBlock();
  for (Operation *op : ops)
    op->moveBefore(&body, body.end());
}

namespace {
struct JoinLaunchesPass : moegpu::impl::JoinLaunchesPassBase<JoinLaunchesPass> {
  template <typename OpT>
  void joinAround() {
    SmallVector<OpT> orderings;
    getOperation().walk([&](OpT op) {
      if (op.hasPureBufferSemantics() && !isa<TogetherOp>(op->getParentOp()))
        orderings.push_back(op);
    });
    for (OpT ordering : orderings)
      Launch(ordering).join();
  }

  void runOnOperation() override {
    joinAround<OrderOp>();
    joinAround<RouteAndOrderOp>();
  }
};
} // namespace
