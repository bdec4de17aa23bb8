//===- MoeToLinalg.cpp - The meaning of each moe op, in upstream ops ------===//

#include "Builders.h"
#include "Plan.h"
#include "Route.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Func/Transforms/FuncConversions.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/DialectConversion.h"
#include "moe/Conversion/Passes.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/Utils/ScalarMath.h"

namespace mlir::moe {
#define GEN_PASS_DEF_CONVERTMOETOLINALG
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

/// The values that replace each result of an op.
using Replacements = SmallVector<SmallVector<Value>>;

//===----------------------------------------------------------------------===//
// Routing
//===----------------------------------------------------------------------===//

static Replacements convert(ImplicitLocOpBuilder &b, RouteOp op) {
  SmallVector<Value> results = createRouting(b, op);
  return {{results[0]}, {results[1]}};
}

/// Copies each of `tokens` into the rows of its slots.
static Value copyToRows(ImplicitLocOpBuilder &b, Value tokens,
                        const Plan &plan) {
  int64_t topK = getWidth(plan.rowOfSlot);
  Value numTokens = createRowCount(b, tokens);
  Value numRows = arith::MulIOp::create(b, numTokens, createIndex(b, topK));
  return createForall(
      b, {numTokens, b.getIndexAttr(topK)},
      tensor::EmptyOp::create(b, tokens.getType(), numRows),
      [&](Value all, ValueRange slot) {
        Value row = tensor::ExtractOp::create(b, plan.rowOfSlot, slot);
        return Slice::at(all, row);
      },
      [&](Value row, ValueRange slot) {
        Value token = Slice::at(tokens, slot.front()).extract(b);
        return linalg::CopyOp::create(b, token, row).getResult(0);
      });
}

static Replacements convert(ImplicitLocOpBuilder &b, DispatchOp op) {
  Plan plan = Plan::create(b, op.getIds(), op.getPlan().getType());
  return {{copyToRows(b, op.getInput(), plan)}, plan.getValues()};
}

static Replacements convert(ImplicitLocOpBuilder &b, ReorderOp op,
                            const Plan &plan) {
  return {{copyToRows(b, op.getInput(), plan)}};
}

static Replacements convert(ImplicitLocOpBuilder &b, ExpertCountsOp op,
                            const Plan &plan) {
  Value empty =
      tensor::EmptyOp::create(b, op.getCounts().getType(), ValueRange());
  return {{createMap(b, {}, empty, [&](ValueRange) {
    Value expert = linalg::IndexOp::create(b, 0);
    return arith::IndexCastOp::create(
        b, b.getI32Type(), tensor::ExtractOp::create(b, plan.counts, expert));
  })}};
}

/// Adds the weighted row of `slot`, a token and a slot, to the vector `sum`.
static Value addSlot(ImplicitLocOpBuilder &b, CombineOp op, const Plan &plan,
                     ValueRange slot, Value sum) {
  Type f32 = b.getF32Type();
  Value lastExpert = createIndex(b, op.getPlan().getType().getNumExperts() - 1);
  Value heldRows = tensor::ExtractOp::create(b, plan.ends, lastExpert);
  Value row = tensor::ExtractOp::create(b, plan.rowOfSlot, slot);
  Value isHeld =
      arith::CmpIOp::create(b, arith::CmpIPredicate::ult, row, heldRows);
  auto add = [&](OpBuilder &, Location) {
    Value weight = convertFloat(
        b, tensor::ExtractOp::create(b, op.getWeights(), slot), f32);
    Value values = Slice::at(op.getRows(), row).extract(b);
    scf::YieldOp::create(b, createMap(b, {values}, sum, [&](ValueRange in) {
                           Value term = arith::MulFOp::create(
                               b, weight, convertFloat(b, in[0], f32));
                           return arith::AddFOp::create(b, in[1], term);
                         }));
  };
  auto skip = [&](OpBuilder &, Location) { scf::YieldOp::create(b, sum); };
  return scf::IfOp::create(b, isHeld, add, skip).getResult(0);
}

static Replacements convert(ImplicitLocOpBuilder &b, CombineOp op,
                            const Plan &plan) {
  Value weights = op.getWeights();
  int64_t width = getWidth(op.getResult());
  Value numTokens = createRowCount(b, weights);
  Value topK = createIndex(b, getWidth(weights));
  Value sums = createForall(
      b, {numTokens}, createEmptyRows(b, weights, width, b.getF32Type()),
      Slice::at, [&](Value empty, ValueRange token) {
        return createFor(b, topK, createZeroed(b, empty),
                         [&](Value slot, ValueRange sum) -> SmallVector<Value> {
                           return {
                               addSlot(b, op, plan, {token[0], slot}, sum[0])};
                         })[0];
      });

  Type resultType = getElementTypeOrSelf(op.getResult());
  if (op.getScale().isExactlyValue(1))
    return {{createRounded(b, sums, resultType)}};
  Value scale = arith::ConstantOp::create(b, op.getScaleAttr());
  return {{createMap(b, {sums}, createEmptyRows(b, weights, width, resultType),
                     [&](ValueRange in) {
                       Value scaled = arith::MulFOp::create(b, scale, in[0]);
                       return convertFloat(b, scaled, resultType);
                     })}};
}

//===----------------------------------------------------------------------===//
// Matrix products
//===----------------------------------------------------------------------===//

/// Returns `sums + input * transpose(weights)`.
static Value addProduct(ImplicitLocOpBuilder &b, Value input, Value weights,
                        Value sums) {
  return linalg::MatmulTransposeBOp::create(b, b.getLoc(), sums.getType(),
                                            {input, weights}, sums)
      .getResult(0);
}

template <typename OpT>
static Value createZeroSums(ImplicitLocOpBuilder &b, OpT op) {
  return createZeroed(b, createEmptyRows(b, op.getInput(),
                                         getWidth(op.getResult()),
                                         b.getF32Type()));
}

static Replacements convert(ImplicitLocOpBuilder &b, MatmulOp op) {
  Value sums =
      addProduct(b, op.getInput(), op.getWeights(), createZeroSums(b, op));
  return {{createRounded(b, sums, getElementTypeOrSelf(op.getResult()))}};
}

static Replacements convert(ImplicitLocOpBuilder &b, ExpertMatmulOp op,
                            const Plan &plan) {
  Value expert, first, count;
  Value sums = createForall(
      b, {plan.numBusyExperts}, createZeroSums(b, op),
      [&](Value all, ValueRange index) {
        expert = tensor::ExtractOp::create(b, plan.busyExperts, index);
        count = tensor::ExtractOp::create(b, plan.counts, expert);
        Value end = tensor::ExtractOp::create(b, plan.ends, expert);
        first = arith::SubIOp::create(b, end, count);
        return Slice::rows(all, first, count);
      },
      [&](Value zeros, ValueRange) {
        Value input = Slice::rows(op.getInput(), first, count).extract(b);
        Value weights = Slice::at(op.getWeights(), expert).extract(b);
        return addProduct(b, input, weights, zeros);
      });
  return {{createRounded(b, sums, getElementTypeOrSelf(op.getResult()))}};
}

//===----------------------------------------------------------------------===//
// Elementwise functions
//===----------------------------------------------------------------------===//

/// Maps the body of `op` over `inputs`, giving as many rows as `rows` has.
template <typename OpT>
static Value mapBody(ImplicitLocOpBuilder &b, OpT op, ArrayRef<Indexed> inputs,
                     Value rows) {
  Type resultType = getElementTypeOrSelf(op.getResult());
  Value empty = createEmptyRows(b, rows, getWidth(op.getResult()), resultType);
  return createMap(b, inputs, empty, [&](ValueRange in) {
    SmallVector<Value> arguments;
    for (Value element : in.drop_back())
      arguments.push_back(convertFloat(b, element, b.getF32Type()));
    return convertFloat(b, cloneScalarBody(b, op.getBody(), arguments),
                        resultType);
  });
}

static Replacements convert(ImplicitLocOpBuilder &b, ActivationOp op) {
  Value input = op.getInput();
  if (!op.getGating())
    return {{mapBody(b, op, {input}, input)}};

  int64_t width = getWidth(op.getResult());
  bool isStacked = op.getGating() == Gating::Stacked;
  Slice half = Slice::rows(input, createIndex(b, 0), createRowCount(b, input));
  half.type = half.type.clone({ShapedType::kDynamic, width});
  half.sizes.back() = b.getIndexAttr(width);
  half.strides.back() = b.getIndexAttr(isStacked ? 1 : 2);
  Value gate = half.extract(b);
  half.offsets.back() = b.getIndexAttr(isStacked ? width : 1);
  return {{mapBody(b, op, {gate, half.extract(b)}, input)}};
}

static Replacements convert(ImplicitLocOpBuilder &b, ElementwiseOp op) {
  SmallVector<Indexed> inputs;
  for (Value input : op.getInputs()) {
    if (!isRowsType(input.getType())) {
      inputs.push_back({input, {1}});
    } else if (getWidth(input) == getWidth(op.getResult())) {
      inputs.push_back(input);
    } else {
      SmallVector<ReassociationIndices> both = {{0, 1}};
      inputs.push_back(
          tensor::CollapseShapeOp::create(b, input, both).getResult());
    }
  }
  return {{mapBody(b, op, inputs, op.getFirstRowsInput())}};
}

//===----------------------------------------------------------------------===//
// Pass
//===----------------------------------------------------------------------===//

static LogicalResult verifySupported(Operation *op) {
  if (auto matmul = dyn_cast<moe::MatmulOpInterface>(op)) {
    if (moe::FormatAttr format = matmul.getFormatAttr())
      return op->emitOpError() << "cannot yet be lowered with " << format;
    if (matmul.getBias() || matmul.getTransposed())
      return op->emitOpError()
             << "cannot yet be lowered with "
             << (matmul.getBias() ? "a bias" : "transposed weights");
  }
  if (auto route = dyn_cast<moe::RouteOp>(op);
      route && (route.getGiven() || route.getClamp() || route.getByLogits() ||
                route.getScore() == moe::ScoreFunction::SqrtSoftplus))
    return op->emitOpError() << "cannot yet be lowered with given, clamp, "
                                "by_logits or sqrt_softplus";
  if ((isa<moe::DispatchOp>(op) && op->getNumOperands() == 3) ||
      (isa<moe::CombineOp>(op) && op->getNumOperands() == 2))
    return op->emitOpError() << "cannot yet weight the experts' input";
  return success();
}

namespace {

/// Replaces an op through its overload of `convert`. Only a plan changes its
/// type, so the overloads read their other operands from the op.
template <typename OpT>
struct Convert : OpConversionPattern<OpT> {
  using OpConversionPattern<OpT>::OpConversionPattern;
  using Adaptor = typename OpConversionPattern<OpT>::OneToNOpAdaptor;

  LogicalResult
  matchAndRewrite(OpT op, Adaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    if constexpr (llvm::is_one_of<OpT, CombineOp, ExpertCountsOp,
                                  ExpertMatmulOp, ReorderOp>::value)
      rewriter.replaceOpWithMultiple(
          op, convert(b, op, Plan::fromValues(adaptor.getPlan())));
    else
      rewriter.replaceOpWithMultiple(op, convert(b, op));
    return success();
  }
};

struct ConvertMoeToLinalg
    : moe::impl::ConvertMoeToLinalgBase<ConvertMoeToLinalg> {
  void runOnOperation() override {
    if (getOperation()
            ->walk(
                [](Operation *op) { return WalkResult(verifySupported(op)); })
            .wasInterrupted())
      return signalPassFailure();

    TypeConverter types;
    types.addConversion([](Type type) { return type; });
    types.addConversion([](PlanType plan, SmallVectorImpl<Type> &results) {
      llvm::append_range(results, Plan::getTypes(plan));
      return success();
    });

    ConversionTarget target(getContext());
    target.addIllegalDialect<MoeDialect>();
    target.addLegalOp<CommunicateOp, RankOp, RankTokensOp, ReadCountsOp>();
    target.markUnknownOpDynamicallyLegal([&](Operation *op) {
      if (auto function = dyn_cast<func::FuncOp>(op))
        return types.isSignatureLegal(function.getFunctionType());
      return types.isLegal(op);
    });

    RewritePatternSet patterns(&getContext());
    patterns.add<Convert<ActivationOp>, Convert<CombineOp>, Convert<DispatchOp>,
                 Convert<ElementwiseOp>, Convert<ExpertCountsOp>,
                 Convert<ExpertMatmulOp>, Convert<MatmulOp>, Convert<ReorderOp>,
                 Convert<RouteOp>>(types, &getContext());
    // A plan may pass through loops and calls.
    scf::populateSCFStructuralTypeConversions(types, patterns);
    populateFunctionOpInterfaceTypeConversionPattern<func::FuncOp>(patterns,
                                                                   types);
    populateCallOpTypeConversionPattern(patterns, types);
    populateReturnOpTypeConversionPattern(patterns, types);

    ConversionConfig config;
    config.allowPatternRollback = false;
    if (failed(applyPartialConversion(getOperation(), target,
                                      std::move(patterns), config)))
      signalPassFailure();
  }
};

} // namespace
