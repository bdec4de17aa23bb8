//===- Protocol.cpp - The order of a pipeline's ops -----------------------===//
//
// A broken protocol is a race or a hang, which a test on the GPU may not show.
// Positions are compared as values, so these checks find no wrong arithmetic.
//
//===----------------------------------------------------------------------===//

#include "moe/Dialect/Hopper/IR/Hopper.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

/// Returns true if `op` always follows a `WaitOpT` for `position` in its role.
template <typename WaitOpT>
static bool followsWait(Operation *op, Value position) {
  for (; !isa<RolesOp>(op); op = op->getParentOp())
    for (Operation *before = op; before; before = before->getPrevNode())
      if (auto wait = dyn_cast<WaitOpT>(before);
          wait && wait.getIndex() == position)
        return true;
  return false;
}

/// Returns true if an mma may still read the stage that `release` frees.
static bool releasesUnderMma(ReleaseOp release) {
  bool isThrottled = false;
  for (Operation *op = release; !isa<RolesOp>(op); op = op->getParentOp()) {
    for (Operation *before = op; before; before = before->getPrevNode()) {
      if (isa<MmaWaitOp>(before))
        return false;
      isThrottled |= isa<MmaThrottleOp>(before);
      if (auto mma = dyn_cast<MmaOp>(before))
        return !isThrottled || mma.getPosition() == release.getIndex();
    }
  }
  return false;
}

static LogicalResult verifyStep(Operation *op, bool isConsumer) {
  if (isConsumer ? op->hasTrait<LoaderOnly>() : op->hasTrait<ConsumerOnly>())
    return op->emitOpError()
           << "cannot be in a " << (isConsumer ? "consumer" : "loader");
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<GatherLinesOp, GatherRowsOp, LoadOddScalesOp, LoadRowScalesOp,
            LoadRowsOp, LoadWeightScaleOp, LoadWeightsOp, WriteWeightsOp>(
          [](auto load) -> LogicalResult {
            if (!followsWait<AcquireOp>(load, load.getPosition()))
              return load.emitOpError()
                     << "fills a stage that it has not acquired";
            return success();
          })
      .Case<MmaOp, PackedMmaOp, ScaledMmaOp>([](auto mma) -> LogicalResult {
        if (!followsWait<AwaitOp>(mma, mma.getPosition()))
          return mma.emitOpError() << "reads a stage that it has not awaited";
        return success();
      })
      .Case([](ReleaseOp release) -> LogicalResult {
        if (releasesUnderMma(release))
          return release.emitOpError()
                 << "frees a stage that an mma may still be reading";
        return success();
      })
      .Default(success());
}

template <typename OpT>
static bool contains(Region &role) {
  return role.walk([](OpT) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

LogicalResult RolesOp::verifyRegions() {
  for (Region &role : (*this)->getRegions()) {
    WalkResult result = role.walk([&](Operation *op) {
      return WalkResult(verifyStep(op, &role == &getConsumer()));
    });
    if (result.wasInterrupted())
      return failure();
  }
  if (contains<AwaitOp>(getConsumer()) && !contains<ReleaseOp>(getConsumer()))
    return emitOpError() << "has a consumer that releases no stage, for which "
                            "the loaders would wait for ever";
  return success();
}
