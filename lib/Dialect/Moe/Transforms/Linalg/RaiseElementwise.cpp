//===- RaiseElementwise.cpp - From linalg maps to moe ops -----------------===//

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/RegionUtils.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_RAISEELEMENTWISEPASS
#include "moe/Dialect/Moe/Transforms/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

static bool holdsFloats(Value value) {
  return isa<RankedTensorType>(value.getType()) &&
         isa<BFloat16Type, Float16Type, Float32Type>(
             getElementTypeOrSelf(value));
}

/// Returns true if `op`'s body could be that of a `moe.elementwise`.
static bool hasScalarBody(linalg::GenericOp op) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op.getRegion(), captured);
  auto isNumber = [](Type type) { return type.isIntOrFloat(); };
  return llvm::all_of(captured,
                      [&](Value value) {
                        return value.getDefiningOp<arith::ConstantOp>() &&
                               isNumber(value.getType());
                      }) &&
         llvm::all_of(op.getBody()->without_terminator(), [&](Operation &step) {
           return isa_and_present<arith::ArithDialect, math::MathDialect>(
                      step.getDialect()) &&
                  llvm::all_of(step.getResultTypes(), isNumber);
         });
}

/// Returns true if `moe.elementwise` would broadcast `input` as `op` does.
static bool isBroadcastAlike(linalg::GenericOp op, OpOperand *input) {
  AffineMap map = op.getMatchingIndexingMap(input);
  AffineExpr row, column, zero = getAffineConstantExpr(0, op.getContext());
  bindDims(op.getContext(), row, column);
  auto is = [&](ArrayRef<AffineExpr> indices) {
    return map.getResults() == indices;
  };
  Value value = input->get();
  if (!holdsFloats(value))
    return false;
  if (!hasRows(value))
    return is(column) && getWidth(value) > 0;
  return is(row) || is({row, column}) ||
         (is({row, zero}) && getWidth(value) == 1);
}

/// Returns how `gate` and `up` share the columns of one tensor, if they do.
static std::optional<Gating> matchGating(Value gate, Value up) {
  auto first = gate.getDefiningOp<tensor::ExtractSliceOp>();
  auto second = up.getDefiningOp<tensor::ExtractSliceOp>();
  if (!first || !second || first.getSource() != second.getSource())
    return std::nullopt;
  for (tensor::ExtractSliceOp slice : {first, second}) {
    // Fewer rows than the source has would not be its activation.
    auto rows = slice.getSizes().empty()
                    ? nullptr
                    : slice.getSizes().front().getDefiningOp<tensor::DimOp>();
    if (!rows || getRowAccess(slice) != RowAccess::Own ||
        !isRowsType(slice.getSourceType()) || !isRowsType(slice.getType()) ||
        getWidth(slice.getSource()) != 2 * getWidth(slice))
      return std::nullopt;
  }
  int64_t stride = first.getStaticStrides()[1],
          offset = second.getStaticOffsets()[1];
  if (first.getStaticOffsets()[1] != 0 ||
      second.getStaticStrides()[1] != stride)
    return std::nullopt;
  if (stride == 1 && offset == getWidth(gate))
    return Gating::Stacked;
  return stride == 2 && offset == 1 ? std::optional(Gating::Interleaved)
                                    : std::nullopt;
}

/// Gives `body` the body of `op`, on f32 arguments that stand for `elements`.
static void moveToF32(ImplicitLocOpBuilder &b, linalg::GenericOp op,
                      ValueRange elements, Region &body) {
  IRMapping mapping;
  Block *block = b.createBlock(&body);
  for (Value element : elements)
    mapping.map(element,
                convertFloat(b, block->addArgument(b.getF32Type(), b.getLoc()),
                             element.getType()));
  visitUsedValuesDefinedAbove(
      op.getRegion(), op.getRegion(), [&](OpOperand *constant) {
        b.clone(*constant->get().getDefiningOp(), mapping);
      });
  for (Operation &step : op.getBody()->without_terminator())
    b.clone(step, mapping);
  Value result = mapping.lookup(op.getBody()->getTerminator()->getOperand(0));
  YieldOp::create(b, convertFloat(b, result, b.getF32Type()));
}

static LogicalResult raiseMap(linalg::GenericOp op, PatternRewriter &rewriter) {
  if (op->getNumResults() != 1 || op.getNumLoops() != 2 ||
      !op.isAllParallelLoops())
    return rewriter.notifyMatchFailure(op, "no map to one matrix");
  Value result = op.getResult(0);
  SmallVector<Value> inputs = op.getDpsInputs();
  if (!isRowsType(result.getType()) || !holdsFloats(result) ||
      !op.getIndexingMapsArray().back().isIdentity() ||
      !op.getBody()->getArguments().back().use_empty() || !hasScalarBody(op) ||
      llvm::none_of(inputs, hasRows) ||
      !llvm::all_of(op.getDpsInputOperands(), [&](OpOperand *input) {
        return isBroadcastAlike(op, input);
      }))
    return rewriter.notifyMatchFailure(op, "no function of floats' elements");

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  SmallVector<Value> elements(op.getBody()->getArguments().drop_back());
  Operation *raised = nullptr;
  if (inputs.size() == 2 && matchGating(inputs[1], inputs[0])) {
    std::swap(inputs[0], inputs[1]);
    std::swap(elements[0], elements[1]);
  }
  if (auto gating =
          inputs.size() == 2 ? matchGating(inputs[0], inputs[1]) : std::nullopt;
      gating && getWidth(inputs[0]) == getWidth(result)) {
    raised = ActivationOp::create(b, result.getType(),
                                  inputs[0].getDefiningOp()->getOperand(0),
                                  b.getAttr<GatingAttr>(*gating));
  } else {
    for (Value &input : inputs)
      if (auto type = cast<RankedTensorType>(input.getType());
          hasRows(input) && type.getRank() == 1)
        input = tensor::ExpandShapeOp::create(
            b, type.clone({ShapedType::kDynamic, 1}), input,
            ArrayRef<ReassociationIndices>{{0, 1}});
    raised = ElementwiseOp::create(b, result.getType(), inputs);
  }
  moveToF32(b, op, elements, raised->getRegion(0));
  rewriter.replaceOp(op, raised);
  return success();
}

/// A producer that a consumer broadcasts would be computed again and again.
static bool isWorthFusing(OpOperand *use) {
  auto producer = use->get().getDefiningOp<linalg::LinalgOp>();
  if (!producer)
    return true;
  if (llvm::hasSingleElement(*producer.getBlock()))
    return true;
  auto consumer = cast<linalg::LinalgOp>(use->getOwner());
  return producer->hasOneUse() &&
         producer->getBlock() == consumer->getBlock() &&
         consumer.getMatchingIndexingMap(use).isPermutation();
}

namespace {
struct RaiseElementwisePass
    : moe::impl::RaiseElementwisePassBase<RaiseElementwisePass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk([&](linalg::LinalgOp op) {
      if (op->getNumResults() == 0 || !hasRows(op->getResult(0)) ||
          isa<linalg::FillOp>(op) || linalg::isaContractionOpInterface(op))
        return;
      rewriter.setInsertionPoint(op);
      (void)linalg::generalizeNamedOp(rewriter, op);
    });

    RewritePatternSet fusion(&getContext()), raising(&getContext());
    linalg::populateElementwiseOpsFusionPatterns(fusion, isWorthFusing);
    linalg::populateEraseUnusedOperandsAndResultsPatterns(fusion);
    memref::populateResolveRankedShapedTypeResultDimsPatterns(fusion);
    raising.add(raiseMap);
    if (failed(applyPatternsGreedily(getOperation(), std::move(fusion))) ||
        failed(applyPatternsGreedily(getOperation(), std::move(raising))))
      signalPassFailure();
  }
};
} // namespace
