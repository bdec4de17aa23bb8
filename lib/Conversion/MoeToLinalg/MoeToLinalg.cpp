//===- MoeToLinalg.cpp - The meaning of each moe op, in upstream ops ------===//

#include "Builders.h"
#include "Plan.h"
#include "Product.h"
#include "Route.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/Transforms/StructuralTypeConversions.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Func/Transforms/FuncConversions.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/DialectConversion.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "moe/Codegen/Common/Tables.h"
#include "moe/Conversion/Passes.h"
#include "moe/Dialect/Moe/IR/Moe.h"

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

static Replacements convert(ImplicitLocOpBuilder &b, LookupOp op) {
  return {{createLookup(b, op.getTable(), op.getIndices())}};
}

static Replacements convert(ImplicitLocOpBuilder &b, PaddingOp op) {
  return {{createPadding(b, op.getTokens(), op.getCount())}};
}

static Replacements convert(ImplicitLocOpBuilder &b, MapIdsOp op) {
  return {
      {createMappedIds(b, op.getIds(), op.getExpertMap(), op.getPadding())}};
}

/// Returns `value` in f32, times `weight` unless that is null.
static Value weigh(ImplicitLocOpBuilder &b, Value value, Value weight) {
  value = convertFloat(b, value, b.getF32Type());
  return weight ? arith::MulFOp::create(b, weight, value) : value;
}

/// Returns the weight of a token and a slot, or null if there are no weights.
static Value loadWeight(ImplicitLocOpBuilder &b, Value weights,
                        ValueRange slot) {
  return weights ? convertFloat(b, tensor::ExtractOp::create(b, weights, slot),
                                b.getF32Type())
                 : Value();
}

/// Copies each of `tokens` into the rows of its slots, times any `weights`.
static Value copyToRows(ImplicitLocOpBuilder &b, Value tokens, const Plan &plan,
                        Value weights = nullptr) {
  int64_t topK = getWidth(plan.rowOfSlot);
  Value numTokens = createRowCount(b, tokens);
  return createForall(
      b, {numTokens, b.getIndexAttr(topK)},
      tensor::EmptyOp::create(b, tokens.getType(), plan.countRows(b)),
      [&](Value all, ValueRange slot) {
        Value row = tensor::ExtractOp::create(b, plan.rowOfSlot, slot);
        return Slice::at(all, row);
      },
      [&](Value row, ValueRange slot) -> Value {
        Value token = Slice::at(tokens, slot.front()).extract(b);
        Value weight = loadWeight(b, weights, slot);
        if (!weight)
          return linalg::CopyOp::create(b, token, row).getResult(0);
        return createMap(b, {token}, row, [&](ValueRange in) {
          return convertFloat(b, weigh(b, in[0], weight), in[0].getType());
        });
      });
}

static Replacements convert(ImplicitLocOpBuilder &b, DispatchOp op) {
  Plan plan = Plan::create(b, op.getIds(), op.getPlan().getType());
  return {{copyToRows(b, op.getInput(), plan, op.getWeights())},
          plan.getValues()};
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

/// Returns true if an expert holds `row`.
static Value isHeld(ImplicitLocOpBuilder &b, const Plan &plan, Value row) {
  Value lastExpert = createIndex(b, getWidth(plan.busyExperts) - 1);
  return arith::CmpIOp::create(
      b, arith::CmpIPredicate::ult, row,
      tensor::ExtractOp::create(b, plan.ends, lastExpert));
}

static Replacements convert(ImplicitLocOpBuilder &b, SlotsToRowsOp op,
                            const Plan &plan) {
  return {{createForall(
      b,
      {createRowCount(b, plan.rowOfSlot),
       b.getIndexAttr(getWidth(plan.rowOfSlot))},
      tensor::EmptyOp::create(b, op.getType(), plan.countRows(b)),
      [&](Value all, ValueRange slot) {
        Value row = tensor::ExtractOp::create(b, plan.rowOfSlot, slot);
        return Slice::at(all, row);
      },
      [&](Value row, ValueRange slot) {
        return tensor::InsertOp::create(
            b, tensor::ExtractOp::create(b, op.getInput(), slot), row,
            createIndex(b, 0));
      })}};
}

static Replacements convert(ImplicitLocOpBuilder &b, RowsToSlotsOp op,
                            const Plan &plan) {
  Type type = getElementTypeOrSelf(op.getType());
  Value empty =
      createEmptyRows(b, plan.rowOfSlot, getWidth(op.getResult()), type);
  return {{createMap(b, {plan.rowOfSlot}, empty, [&](ValueRange in) {
    Value value = tensor::ExtractOp::create(
        b, op.getInput(), ValueRange{in[0], createIndex(b, 0)});
    return arith::SelectOp::create(
        b, isHeld(b, plan, in[0]), value,
        arith::ConstantOp::create(b, b.getZeroAttr(type)));
  })}};
}

static Replacements convert(ImplicitLocOpBuilder &b, SaveRowsOp op,
                            const Plan &plan) {
  return {{createSavedRows(b, op.getInput(), op.getType(),
                           createRowCount(b, plan.rowOfSlot))}};
}

static Replacements convert(ImplicitLocOpBuilder &b, RestoreRowsOp op,
                            const Plan &plan) {
  return {{createRestoredRows(b, op.getInput(), plan.countRows(b))}};
}

/// Adds the weighted row of `slot`, a token and a slot, to the vector `sum`.
static Value addSlot(ImplicitLocOpBuilder &b, CombineOp op, const Plan &plan,
                     ValueRange slot, Value sum) {
  Value row = tensor::ExtractOp::create(b, plan.rowOfSlot, slot);
  auto add = [&](OpBuilder &, Location) {
    Value weight = loadWeight(b, op.getWeights(), slot);
    Value values = Slice::at(op.getRows(), row).extract(b);
    scf::YieldOp::create(b, createMap(b, {values}, sum, [&](ValueRange in) {
                           return arith::AddFOp::create(
                               b, in[1], weigh(b, in[0], weight));
                         }));
  };
  auto skip = [&](OpBuilder &, Location) { scf::YieldOp::create(b, sum); };
  return scf::IfOp::create(b, isHeld(b, plan, row), add, skip).getResult(0);
}

static Replacements convert(ImplicitLocOpBuilder &b, CombineOp op,
                            const Plan &plan) {
  Value slots = plan.rowOfSlot;
  int64_t width = getWidth(op.getResult());
  Value numTokens = createRowCount(b, slots);
  Value topK = createIndex(b, getWidth(slots));
  Value sums = createForall(
      b, {numTokens}, createEmptyRows(b, slots, width, b.getF32Type()),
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
  return {{createMap(b, {sums}, createEmptyRows(b, slots, width, resultType),
                     [&](ValueRange in) {
                       Value scaled = arith::MulFOp::create(b, scale, in[0]);
                       return convertFloat(b, scaled, resultType);
                     })}};
}

//===----------------------------------------------------------------------===//
// Matrix products
//===----------------------------------------------------------------------===//

static Replacements convert(ImplicitLocOpBuilder &b, ExpertLookupOp op,
                            const Plan &plan) {
  return {{createExpertLookup(b, op.getTable(), plan)}};
}

static Replacements convert(ImplicitLocOpBuilder &b, MatmulOp op) {
  return {{createProduct(b, op, /*plan=*/nullptr)}};
}

static Replacements convert(ImplicitLocOpBuilder &b, ExpertMatmulOp op,
                            const Plan &plan) {
  return {{createProduct(b, op, &plan)}};
}

static Replacements convert(ImplicitLocOpBuilder &b, OuterProductOp op) {
  return {{createOuterProduct(b, op, /*plan=*/nullptr)}};
}

static Replacements convert(ImplicitLocOpBuilder &b, OuterProductOp op,
                            const Plan &plan) {
  return {{createOuterProduct(b, op, &plan)}};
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
  int64_t stride = isStacked ? 1 : 2;
  Value gate = Slice::columns(b, input, 0, width, stride).extract(b);
  Value up =
      Slice::columns(b, input, isStacked ? width : 1, width, stride).extract(b);
  return {{mapBody(b, op, {gate, up}, input)}};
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
  return {{mapBody(b, op, inputs, RowOrigin::getDefault(op).source)}};
}

//===----------------------------------------------------------------------===//
// Pass
//===----------------------------------------------------------------------===//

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
    if constexpr (std::is_same_v<OpT, OuterProductOp>)
      rewriter.replaceOpWithMultiple(
          op, op.getPlan() ? convert(b, op, Plan::fromValues(adaptor.getPlan()))
                           : convert(b, op));
    else if constexpr (llvm::is_one_of<OpT, CombineOp, ExpertCountsOp,
                                       ExpertLookupOp, ExpertMatmulOp,
                                       ReorderOp, RestoreRowsOp, RowsToSlotsOp,
                                       SaveRowsOp, SlotsToRowsOp>::value)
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
    patterns
        .add<Convert<ActivationOp>, Convert<CombineOp>, Convert<DispatchOp>,
             Convert<ElementwiseOp>, Convert<ExpertCountsOp>,
             Convert<ExpertLookupOp>, Convert<ExpertMatmulOp>,
             Convert<LookupOp>, Convert<MapIdsOp>, Convert<MatmulOp>,
             Convert<OuterProductOp>, Convert<PaddingOp>, Convert<ReorderOp>,
             Convert<RestoreRowsOp>, Convert<RouteOp>, Convert<RowsToSlotsOp>,
             Convert<SaveRowsOp>, Convert<SlotsToRowsOp>>(types, &getContext());
    // A plan may pass through loops, branches and calls.
    cf::populateCFStructuralTypeConversions(types, patterns);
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
