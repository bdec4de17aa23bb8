//===- Fuse.cpp - Merging kernel ops --------------------------------------===//

#include "FuseMaps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"
#include "moe/Dialect/MoeGPU/Utils/Destinations.h"

namespace mlir::moegpu {
#define GEN_PASS_DEF_FUSEPASS
#include "moe/Dialect/MoeGPU/Transforms/Passes.h.inc"
} // namespace mlir::moegpu

using namespace mlir;
using namespace mlir::moegpu;
using moe::getWidth;

static bool isPlainGather(CopyOp copy) {
  return copy && copy.getSources() &&
         getWidth(copy.getInput()) == getWidth(copy.getOutput());
}

static LogicalResult fuseGatherIntoMatmul(MatmulOp op,
                                          PatternRewriter &rewriter) {
  auto copy = op.getInput().getDefiningOp<CopyOp>();
  if (op.getSources() || !isPlainGather(copy))
    return rewriter.notifyMatchFailure(op, "the input is no plain gather");
  rewriter.modifyOpInPlace(op, [&] {
    op.getInputMutable().assign(copy.getInput());
    op.getSourcesMutable().assign(copy.getSources());
  });
  return success();
}

/// Encodes each token once, rather than once for each of its slots.
static LogicalResult encodeBeforeGather(EncodeOp op,
                                        PatternRewriter &rewriter) {
  auto copy = op.getInput().getDefiningOp<CopyOp>();
  if (!isPlainGather(copy))
    return rewriter.notifyMatchFailure(op, "the input is no plain gather");
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Type type = op.getOutput().getType();
  Value tokens = createEmptyLike(b, type, copy.getInput());
  auto encoded = EncodeOp::create(b, type, copy.getInput(), op.getScale(),
                                  tokens, op.getEncoding());
  rewriter.replaceOpWithNewOp<CopyOp>(op, type, encoded.getResult(0),
                                      copy.getSources(), op.getOutput());
  return success();
}

/// CSE cannot do this, as the destinations differ.
static LogicalResult reuseEncoded(EncodeOp op, PatternRewriter &rewriter) {
  for (Operation *user : op.getInput().getUsers()) {
    auto other = dyn_cast<EncodeOp>(user);
    if (!other || other == op || other->getBlock() != op->getBlock() ||
        other.getInput() != op.getInput() ||
        other.getScale() != op.getScale() ||
        other.getEncoding() != op.getEncoding())
      continue;
    if (op->isBeforeInBlock(other))
      std::swap(op, other);
    rewriter.replaceOp(op, other);
    return success();
  }
  return rewriter.notifyMatchFailure(op, "has no equal");
}

static LogicalResult fuseEncodeIntoMatmul(EncodeOp op,
                                          PatternRewriter &rewriter) {
  auto matmul = op.getInput().getDefiningOp<MatmulOp>();
  if (!matmul || !matmul->hasOneUse() || matmul.getOutputs().size() > 1)
    return rewriter.notifyMatchFailure(op, "not a matmul's only user");
  auto fused = cast<MatmulOp>(rewriter.clone(*matmul));
  fused.getOutputsMutable().assign(op.getOutput());
  fused->getResult(0).setType(op.getOutput().getType());
  fused.setEncodingAttr(op.getEncoding());
  if (op.getScale())
    fused.getOutputScaleMutable().assign(op.getScale());
  rewriter.replaceOp(op, fused);
  rewriter.eraseOp(matmul);
  return success();
}

static LogicalResult fuseRouteIntoOrder(OrderOp order,
                                        PatternRewriter &rewriter) {
  auto route = order.getIds().getDefiningOp<RouteOp>();
  if (!route || route->getBlock() != order->getBlock())
    return rewriter.notifyMatchFailure(order, "the ids come from elsewhere");
  if (isUsedBefore(route, order))
    return rewriter.notifyMatchFailure(order, "the routing is needed earlier");

  SmallVector<Type> types(route.getResultTypes());
  llvm::append_range(types, order.getResultTypes());
  auto fused = RouteAndOrderOp::create(
      rewriter, route.getLoc(), types, route.getLogits(), route.getBias(),
      route.getGiven(), order.getExpertMap(), order.getPadding(),
      order.getTileRows(), route.getIds(), route.getWeights(),
      order.getPositions(), order.getSources(), order.getTiles(),
      order.getCounts(), order.getScratch(), order.getShared(),
      route.getRouting());
  rewriter.replaceOp(order,
                     fused.getResults().drop_front(route->getNumResults()));
  rewriter.replaceOp(route,
                     fused.getResults().take_front(route->getNumResults()));
  return success();
}

namespace {
struct FusePass : moegpu::impl::FusePassBase<FusePass> {
  void runOnOperation() override {
    // Once in a producer, a map would no longer fuse with its other neighbours.
    RewritePatternSet maps(&getContext());
    maps.add(fuseMapIntoMap);

    RewritePatternSet patterns(&getContext());
    // A combine reads other tensors faster than a matmul's epilogue does.
    patterns.add(fuseMapIntoCombine, /*benefit=*/2);
    patterns.add(fuseMapIntoMatmul);
    patterns.add(fuseGatherIntoMatmul);
    patterns.add(encodeBeforeGather);
    patterns.add(reuseEncoded);
    patterns.add(fuseEncodeIntoMatmul);
    patterns.add(fuseRouteIntoOrder);
    if (failed(applyPatternsGreedily(getOperation(), std::move(maps))) ||
        failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace
