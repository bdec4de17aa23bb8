//===- Fuse.cpp - Merging kernel ops --------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "moe/Codegen/Common/ScalarMath.h"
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

/// Computes the element of `producer`'s result that its body makes of
/// `arguments`, rounded as if it had gone through memory.
static Value inlineProducer(ImplicitLocOpBuilder &b, Operation *producer,
                            ValueRange arguments) {
  Value value = moe::cloneScalarBody(b, producer->getRegion(0), arguments);
  value =
      moe::convertFloat(b, value, getElementTypeOrSelf(producer->getResult(0)));
  return moe::convertFloat(b, value, b.getF32Type());
}

/// Gives `fused` a body that ends in that of `map`, whose arguments `prologue`
/// computes from the new body's.
static void buildFusedBody(
    Operation *fused, unsigned numArguments, MapOp map,
    PatternRewriter &rewriter,
    function_ref<SmallVector<Value>(ImplicitLocOpBuilder &, ValueRange)>
        prologue) {
  ImplicitLocOpBuilder b(map.getLoc(), rewriter);
  Block *body = b.createBlock(&fused->getRegion(0), {},
                              SmallVector<Type>(numArguments, b.getF32Type()),
                              SmallVector<Location>(numArguments, b.getLoc()));
  moe::YieldOp::create(b,
                       moe::cloneScalarBody(b, map.getBody(),
                                            prologue(b, body->getArguments())));
}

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

static void retarget(MatmulOp op, Value output) {
  op.getOutputMutable().assign(output);
  op->getResult(0).setType(output.getType());
}

static LogicalResult fuseMapIntoMatmul(MapOp map, PatternRewriter &rewriter) {
  auto matmul = map.getInputs().front().getDefiningOp<MatmulOp>();
  if (map.getInputs().size() != 1 || !matmul || !matmul->hasOneUse())
    return rewriter.notifyMatchFailure(map, "not a matmul's only user");
  int64_t width = getWidth(map.getOutput());
  if (map.getGating() && (matmul.getGating() || width % kFragmentSize != 0))
    return rewriter.notifyMatchFailure(map, "cannot pair gate and up rows");
  if (!map.getGating() && width != getWidth(matmul.getOutput()))
    return rewriter.notifyMatchFailure(map, "broadcasts");

  if (map.getGating() && matmul.getTransposed())
    return rewriter.notifyMatchFailure(map, "cannot pair transposed rows");

  auto fused = rewriter.cloneWithoutRegions(matmul);
  retarget(fused, map.getOutput());
  if (map.getGating())
    fused.setGating(map.getGating());
  buildFusedBody(fused, fused.getGating() ? 2 : 1, map, rewriter,
                 [&](ImplicitLocOpBuilder &b, ValueRange sums) {
                   if (!map.getGating())
                     return SmallVector<Value>{inlineProducer(b, matmul, sums)};
                   return SmallVector<Value>{
                       inlineProducer(b, matmul, sums[0]),
                       inlineProducer(b, matmul, sums[1])};
                 });
  rewriter.replaceOp(map, fused);
  rewriter.eraseOp(matmul);
  return success();
}

/// Quantises each token once, rather than once for each of its slots.
static LogicalResult quantizeBeforeGather(QuantizeOp op,
                                          PatternRewriter &rewriter) {
  auto copy = op.getInput().getDefiningOp<CopyOp>();
  if (!isPlainGather(copy))
    return rewriter.notifyMatchFailure(op, "the input is no plain gather");
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Type type = op.getOutput().getType();
  Value tokens = createEmptyLike(b, type, copy.getInput());
  auto quantized = QuantizeOp::create(b, type, copy.getInput(), op.getScale(),
                                      tokens, op.getQuantization());
  rewriter.replaceOpWithNewOp<CopyOp>(op, type, quantized.getResult(0),
                                      copy.getSources(), op.getOutput());
  return success();
}

/// CSE cannot do this, as the destinations differ.
static LogicalResult reuseQuantized(QuantizeOp op, PatternRewriter &rewriter) {
  for (Operation *user : op.getInput().getUsers()) {
    auto other = dyn_cast<QuantizeOp>(user);
    if (!other || other == op || other->getBlock() != op->getBlock() ||
        other.getInput() != op.getInput() ||
        other.getScale() != op.getScale() ||
        other.getQuantization() != op.getQuantization())
      continue;
    if (op->isBeforeInBlock(other))
      std::swap(op, other);
    rewriter.replaceOp(op, other);
    return success();
  }
  return rewriter.notifyMatchFailure(op, "has no equal");
}

static LogicalResult fuseQuantizeIntoMatmul(QuantizeOp op,
                                            PatternRewriter &rewriter) {
  auto matmul = op.getInput().getDefiningOp<MatmulOp>();
  if (!matmul || !matmul->hasOneUse())
    return rewriter.notifyMatchFailure(op, "not a matmul's only user");
  auto fused = cast<MatmulOp>(rewriter.clone(*matmul));
  retarget(fused, op.getOutput());
  fused.setQuantizationAttr(op.getQuantization());
  if (op.getScale())
    fused.getOutputScaleMutable().assign(op.getScale());
  rewriter.replaceOp(op, fused);
  rewriter.eraseOp(matmul);
  return success();
}

static LogicalResult fuseMapIntoCombine(MapOp map, PatternRewriter &rewriter) {
  auto found = llvm::find_if(map.getInputs(), [&](Value input) {
    return input.getDefiningOp<CombineOp>() && input.hasOneUse() &&
           getWidth(input) == getWidth(map.getOutput());
  });
  if (found == map.getInputs().end())
    return rewriter.notifyMatchFailure(map, "not a combine's only user");
  auto combine = (*found).getDefiningOp<CombineOp>();
  size_t index = found - map.getInputs().begin();

  SmallVector<Value> inputs(combine.getInputs());
  llvm::append_range(inputs, map.getInputs().take_front(index));
  llvm::append_range(inputs, map.getInputs().drop_front(index + 1));
  auto fused = CombineOp::create(
      rewriter, combine.getLoc(), map.getResultTypes(), combine.getRows(),
      combine.getPositions(), combine.getWeights(), inputs, map.getOutput());
  buildFusedBody(fused, 1 + inputs.size(), map, rewriter,
                 [&](ImplicitLocOpBuilder &b, ValueRange arguments) {
                   unsigned own = combine.getBody().getNumArguments();
                   SmallVector<Value> values(arguments.drop_front(own));
                   values.insert(
                       values.begin() + index,
                       inlineProducer(b, combine, arguments.take_front(own)));
                   return values;
                 });
  rewriter.replaceOp(map, fused);
  rewriter.eraseOp(combine);
  return success();
}

static LogicalResult fuseRouteIntoOrder(OrderOp order,
                                        PatternRewriter &rewriter) {
  auto route = order.getIds().getDefiningOp<RouteOp>();
  if (!route || route->getBlock() != order->getBlock())
    return rewriter.notifyMatchFailure(order, "the ids come from elsewhere");
  if (llvm::any_of(route->getUsers(), [&](Operation *user) {
        return order->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(
            order);
      }))
    return rewriter.notifyMatchFailure(order, "the routing is needed earlier");

  SmallVector<Type> types(route.getResultTypes());
  llvm::append_range(types, order.getResultTypes());
  auto fused = RouteAndOrderOp::create(
      rewriter, route.getLoc(), types, route.getLogits(), route.getBias(),
      route.getGiven(), order.getTileRows(), route.getIds(), route.getWeights(),
      order.getPositions(), order.getSources(), order.getTiles(),
      order.getCounts(), order.getScratch(), order.getShared(),
      route.getRouting());
  rewriter.replaceOp(order,
                     fused.getResults().drop_front(RouteOp::kNumOutputs));
  rewriter.replaceOp(route,
                     fused.getResults().take_front(RouteOp::kNumOutputs));
  return success();
}

namespace {
struct FusePass : moegpu::impl::FusePassBase<FusePass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());

    patterns.add(fuseGatherIntoMatmul);
    patterns.add(fuseMapIntoMatmul);
    patterns.add(quantizeBeforeGather);
    patterns.add(reuseQuantized);
    patterns.add(fuseQuantizeIntoMatmul);
    patterns.add(fuseMapIntoCombine);
    patterns.add(fuseRouteIntoOrder);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace
