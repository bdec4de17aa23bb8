//===- Fuse.cpp - Merging kernel ops --------------------------------------===//

#include "FuseMaps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "moe/Codegen/Common/Elementwise.h"
#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"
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

static LogicalResult fuseGatherIntoOuterProduct(OuterProductOp op,
                                                PatternRewriter &rewriter) {
  auto fuse = [&](OpOperand &rows, MutableOperandRange sources) {
    auto copy = rows.get().getDefiningOp<CopyOp>();
    if (!sources.empty() || !isPlainGather(copy))
      return false;
    rewriter.modifyOpInPlace(op, [&] {
      rows.set(copy.getInput());
      sources.assign(copy.getSources());
    });
    return true;
  };
  return success(op.getOffsets() &&
                 (fuse(op.getLhsMutable(), op.getLhsSourcesMutable()) ||
                  fuse(op.getRhsMutable(), op.getRhsSourcesMutable())));
}

/// Returns the matmul of 16-bit weights whose bare sums only one op takes.
static MatmulOp getBareProduct(Value sums) {
  auto op = sums.getDefiningOp<MatmulOp>();
  return op && op->getNumResults() == 1 && sums.hasOneUse() &&
                 getElementTypeOrSelf(sums).isF32() && !op.getScales() &&
                 op.getExtension().empty() && !op.getGating() &&
                 op.getInputs().empty() &&
                 llvm::hasSingleElement(op.getEpilogues()[0].front())
             ? op
             : nullptr;
}

/// Takes the sum of two products as one product, over the depth of both.
static LogicalResult extendMatmul(MapOp sum, PatternRewriter &rewriter) {
  TargetAttr target = TargetAttr::lookup(sum);
  if (!target || !target.getGenerator().canExtend() || sum.getGating() ||
      !moe::isPlainSum(sum.getBody()))
    return rewriter.notifyMatchFailure(sum, "no sum that the target can fuse");
  MatmulOp base = getBareProduct(sum.getInputs()[0]),
           delta = getBareProduct(sum.getInputs()[1]);
  if (base && delta && base.getDepth() < delta.getDepth())
    std::swap(base, delta);
  if (!base || !delta || delta.getBias() || delta.getSources() ||
      base.getTiles() != delta.getTiles() ||
      base.getTransposed() != delta.getTransposed() ||
      base.getColumns() != delta.getColumns() ||
      base.getInput().getType().getElementType() !=
          delta.getInput().getType().getElementType())
    return rewriter.notifyMatchFailure(sum, "the terms are no like products");
  auto fused = cast<MatmulOp>(rewriter.clone(*base));
  fused.getExtensionMutable().assign({delta.getInput(), delta.getWeights()});
  fused.getOutputsMutable().assign(sum.getOutput());
  fused->getResult(0).setType(sum.getOutput().getType());
  rewriter.replaceOp(sum, fused);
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
      order.getStable(), route.getRouting());
  rewriter.replaceOp(order,
                     fused.getResults().drop_front(route->getNumResults()));
  rewriter.replaceOp(route,
                     fused.getResults().take_front(route->getNumResults()));
  return success();
}

namespace {
struct FusePass : moegpu::impl::FusePassBase<FusePass> {
  void runOnOperation() override {
    RewritePatternSet sums(&getContext());
    sums.add(extendMatmul);
    // Once in a producer, a map would no longer fuse with its other neighbours.
    RewritePatternSet maps(&getContext());
    maps.add(fuseMapIntoMap);

    RewritePatternSet patterns(&getContext());
    // A combine reads other tensors faster than a matmul's epilogue does.
    patterns.add(fuseMapIntoCombine, /*benefit=*/2);
    patterns.add(fuseMapIntoMatmul);
    patterns.add(splitGateAndUp);
    patterns.add(fuseGatherIntoMatmul);
    patterns.add(fuseGatherIntoOuterProduct);
    patterns.add(encodeBeforeGather);
    patterns.add(reuseEncoded);
    patterns.add(fuseEncodeIntoMatmul);
    patterns.add(fuseRouteIntoOrder);
    if (failed(applyPatternsGreedily(getOperation(), std::move(sums))) ||
        failed(applyPatternsGreedily(getOperation(), std::move(maps))) ||
        failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace
