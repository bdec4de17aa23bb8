//===- MoeToMoeGPU.cpp - From moe ops to kernel ops -----------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/DialectConversion.h"
#include "moe/Codegen/Common/KernelBuilder.h"
#include "moe/Codegen/Common/Tables.h"
#include "moe/Codegen/Targets.h"
#include "moe/Conversion/Passes.h"
#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "moe/Dialect/MoeGPU/Utils/Destinations.h"

namespace mlir::moe {
#define GEN_PASS_DEF_CONVERTMOETOMOEGPUPASS
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using moegpu::createEmpty;
using moegpu::createEmptyLike;
using moegpu::Int;
using moegpu::KernelBuilder;

namespace {
/// The tensors that stand for a plan, as `moe_gpu.order` gives them.
enum PlanPart { kPositions, kSources, kTiles, kCounts, kNumPlanParts };
} // namespace

static SmallVector<Type> getPlanTypes(moe::PlanType plan) {
  Type i32 = IntegerType::get(plan.getContext(), 32);
  int64_t dynamic = ShapedType::kDynamic;
  return {RankedTensorType::get({dynamic, plan.getTopK()}, i32),
          RankedTensorType::get(dynamic, i32),
          RankedTensorType::get({dynamic, moegpu::kTileWidth}, i32),
          RankedTensorType::get(plan.getNumExperts(), i32)};
}

/// Returns what an optional operand has become, or null.
static Value getOptional(ValueRange converted) {
  return converted.empty() ? Value() : converted.front();
}

/// Gives `kernel` the body that multiplies its one argument by `scale`.
static void addScalingBody(KernelBuilder &b, Operation *kernel, float scale) {
  OpBuilder::InsertionGuard guard(b);
  Value value =
      b.createBlock(&kernel->getRegion(0), {}, b.getF32Type(), b.getLoc())
          ->getArgument(0);
  if (scale != 1)
    value = arith::MulFOp::create(
        b, value, arith::ConstantOp::create(b, b.getF32FloatAttr(scale)));
  moe::YieldOp::create(b, value);
}

/// Appends zero columns until the rows are whole vectors, or whole `bytes`.
static Value alignRows(KernelBuilder &b, Value tensor,
                       int bytes = moegpu::kVectorBytes) {
  auto type = cast<RankedTensorType>(tensor.getType());
  SmallVector<int64_t> shape(type.getShape());
  shape.back() =
      llvm::alignTo(shape.back(), bytes * 8 / type.getElementTypeBitWidth());
  if (shape == type.getShape())
    return tensor;
  Value padded = createEmptyLike(b, type.clone(shape), tensor);
  return moegpu::CopyOp::create(b, padded.getType(), tensor, nullptr, padded)
      .getResult(0);
}

namespace {
/// Converts an op by the overload of `convert` for it.
template <typename OpT>
struct Conversion : OpConversionPattern<OpT> {
  using OpConversionPattern<OpT>::OpConversionPattern;
  using Adaptor = typename OpConversionPattern<OpT>::OneToNOpAdaptor;

  LogicalResult
  matchAndRewrite(OpT op, Adaptor adaptor,
                  ConversionPatternRewriter &rewriter) const final {
    KernelBuilder b(op.getLoc(), rewriter);
    convert(op, adaptor, b, rewriter);
    return success();
  }

  static void convert(OpT op, Adaptor adaptor, KernelBuilder &b,
                      ConversionPatternRewriter &rewriter);
};
} // namespace

template <>
void Conversion<moe::RouteOp>::convert(moe::RouteOp op, Adaptor adaptor,
                                       KernelBuilder &b,
                                       ConversionPatternRewriter &rewriter) {
  Value logits = adaptor.getLogits().front();
  Value ids = createEmptyLike(b, op.getIds().getType(), logits);
  Value weights = createEmptyLike(b, op.getWeights().getType(), logits);
  rewriter.replaceOpWithNewOp<moegpu::RouteOp>(
      op, op.getResultTypes(), logits, getOptional(adaptor.getBias()),
      getOptional(adaptor.getGiven()), ids, weights,
      b.getAttr<moegpu::RoutingAttr>(op.getScore(), op.getGroupsAttr(),
                                     op.getRenormalizeAttr(), op.getClamp(),
                                     op.getByLogits()));
}

template <>
void Conversion<moe::LookupOp>::convert(moe::LookupOp op, Adaptor adaptor,
                                        KernelBuilder &b,
                                        ConversionPatternRewriter &rewriter) {
  rewriter.replaceOp(op, moe::createLookup(b, adaptor.getTable().front(),
                                           adaptor.getIndices().front()));
}

template <>
void Conversion<moe::PaddingOp>::convert(moe::PaddingOp op, Adaptor adaptor,
                                         KernelBuilder &b,
                                         ConversionPatternRewriter &rewriter) {
  rewriter.replaceOp(op, moe::createPadding(b, adaptor.getTokens().front(),
                                            adaptor.getCount().front()));
}

template <>
void Conversion<moe::MapIdsOp>::convert(moe::MapIdsOp op, Adaptor adaptor,
                                        KernelBuilder &b,
                                        ConversionPatternRewriter &rewriter) {
  rewriter.replaceOp(op,
                     moe::createMappedIds(b, adaptor.getIds().front(),
                                          getOptional(adaptor.getExpertMap()),
                                          getOptional(adaptor.getPadding())));
}

namespace {
/// What `moe_gpu.order` reads of a dispatch's ids.
struct OrderInputs {
  /// Looks through the ops that the kernel can do on its way. Their own kernels
  /// are dead unless something else uses them.
  OrderInputs(Value ids, ConversionPatternRewriter &rewriter) {
    if (auto map = ids.getDefiningOp<moe::MapIdsOp>()) {
      ids = map.getIds();
      expertMap = map.getExpertMap();
      padding = map.getPadding();
    }
    if (auto counted =
            padding ? padding.getDefiningOp<moe::PaddingOp>() : nullptr)
      padding = counted.getCount();
    this->ids = ids;
    for (Value *value : {&this->ids, &expertMap, &padding})
      if (*value)
        *value = rewriter.getRemappedValue(*value);
  }

  Value ids, expertMap, padding;
};
} // namespace

template <>
void Conversion<moe::DispatchOp>::convert(moe::DispatchOp op, Adaptor adaptor,
                                          KernelBuilder &b,
                                          ConversionPatternRewriter &rewriter) {
  moe::PlanType plan = op.getPlan().getType();
  auto [ids, expertMap, padding] = OrderInputs(op.getIds(), rewriter);
  Int tokens = b(moegpu::getRowCount(b, ids));
  Int rows = tokens * plan.getTopK();
  Value tiles = moegpu::countTileEntries(rows, plan.getNumExperts());

  SmallVector<Type> types = getPlanTypes(plan);
  types.push_back(RankedTensorType::get(
      {moegpu::kMaxOrderBlocks, plan.getNumExperts() + 1}, b.getI32Type()));
  Value outputs[] = {createEmpty(b, types[kPositions], tokens),
                     createEmpty(b, types[kSources], rows),
                     createEmpty(b, types[kTiles], tiles),
                     createEmptyLike(b, types[kCounts], ids),
                     createEmptyLike(b, types.back(), ids)};
  bool isStable = llvm::any_of(
      op.getPlan().getUsers(),
      llvm::IsaPred<moe::OuterProductOp, moe::RestoreRowsOp, moe::SaveRowsOp>);
  ValueRange parts = moegpu::OrderOp::create(
                         b, types, ids, expertMap, padding,
                         /*tile_rows=*/ValueRange(), outputs[kPositions],
                         outputs[kSources], outputs[kTiles], outputs[kCounts],
                         outputs[kNumPlanParts], /*shared=*/false, isStable)
                         .getResults()
                         .take_front(kNumPlanParts);

  Type type = op.getRows().getType();
  Value input = adaptor.getInput().front(), output = createEmpty(b, type, rows);
  Operation *copy;
  if (Value weights = getOptional(adaptor.getWeights()))
    copy = moegpu::ScatterOp::create(b, type, input, parts[kPositions], weights,
                                     output);
  else
    copy = moegpu::CopyOp::create(b, type, input, parts[kSources], output);
  rewriter.replaceOpWithMultiple(op, {copy->getResults(), parts});
}

template <>
void Conversion<moe::ReorderOp>::convert(moe::ReorderOp op, Adaptor adaptor,
                                         KernelBuilder &b,
                                         ConversionPatternRewriter &rewriter) {
  Value sources = adaptor.getPlan()[kSources];
  rewriter.replaceOpWithNewOp<moegpu::CopyOp>(
      op, op.getType(), adaptor.getInput().front(), sources,
      createEmptyLike(b, op.getType(), sources));
}

template <>
void Conversion<moe::ExpertCountsOp>::convert(
    moe::ExpertCountsOp op, Adaptor adaptor, KernelBuilder &,
    ConversionPatternRewriter &rewriter) {
  rewriter.replaceOp(op, adaptor.getPlan()[kCounts]);
}

template <>
void Conversion<moe::SlotsToRowsOp>::convert(
    moe::SlotsToRowsOp op, Adaptor adaptor, KernelBuilder &b,
    ConversionPatternRewriter &rewriter) {
  ValueRange plan = adaptor.getPlan();
  auto findValue = [&](Value row, Value) {
    Value token =
        b(tensor::ExtractOp::create(b, plan[kSources], row)).toIndex();
    Value found = b.zero(getElementTypeOrSelf(op.getType()));
    for (int64_t slot : llvm::seq(moe::getWidth(op.getInput()))) {
      Value place[] = {token, b.index(slot)};
      Int position = b(tensor::ExtractOp::create(b, plan[kPositions], place));
      found = arith::SelectOp::create(
          b, position == b(row).toI32(),
          tensor::ExtractOp::create(b, adaptor.getInput().front(), place),
          found);
    }
    return found;
  };
  Value rows = moegpu::getRowCount(b, plan[kSources]);
  rewriter.replaceOp(op, moe::tabulate(b, op.getType(), rows, findValue));
}

template <>
void Conversion<moe::RowsToSlotsOp>::convert(
    moe::RowsToSlotsOp op, Adaptor adaptor, KernelBuilder &b,
    ConversionPatternRewriter &rewriter) {
  Value positions = adaptor.getPlan()[kPositions];
  auto findValue = [&](Value token, Value slot) -> Value {
    Int row =
        b(tensor::ExtractOp::create(b, positions, ValueRange{token, slot}));
    Int isHeld = row != -1;
    Value place[] = {isHeld.select(row, 0).toIndex(), b.index(0)};
    return arith::SelectOp::create(
        b, isHeld,
        tensor::ExtractOp::create(b, adaptor.getInput().front(), place),
        b.zero(getElementTypeOrSelf(op.getType())));
  };
  rewriter.replaceOp(op, moe::tabulate(b, op.getType(), positions, findValue));
}

template <>
void Conversion<moe::SaveRowsOp>::convert(moe::SaveRowsOp op, Adaptor adaptor,
                                          KernelBuilder &b,
                                          ConversionPatternRewriter &rewriter) {
  Value tokens = moegpu::getRowCount(b, adaptor.getPlan()[kPositions]);
  rewriter.replaceOp(op, moe::createSavedRows(b, adaptor.getInput().front(),
                                              op.getType(), tokens));
}

template <>
void Conversion<moe::RestoreRowsOp>::convert(
    moe::RestoreRowsOp op, Adaptor adaptor, KernelBuilder &b,
    ConversionPatternRewriter &rewriter) {
  Value rows = moegpu::getRowCount(b, adaptor.getPlan()[kSources]);
  rewriter.replaceOp(
      op, moe::createRestoredRows(b, adaptor.getInput().front(), rows));
}

/// Returns the expert of the last tile that starts at or before `row`, by a
/// binary search. Without any tile, that is the zero in the first entry.
static Int findExpert(KernelBuilder &b, Value tiles, Int row) {
  auto read = [&](Int entry, moegpu::TileField field) {
    return b(tensor::ExtractOp::create(b, tiles,
                                       ValueRange{entry, b.index(field)}))
        .toIndex();
  };
  auto search = scf::WhileOp::create(
      b, TypeRange{b.getIndexType(), b.getIndexType()},
      ValueRange{b.index(0), read(b.index(0), moegpu::kTileExpert)},
      [&](OpBuilder &, Location, ValueRange ends) {
        scf::ConditionOp::create(b, b(ends[0]) < b(ends[1]), ends);
      },
      [&](OpBuilder &, Location, ValueRange ends) {
        Int middle = (b(ends[0]) + b(ends[1]) + 1) / 2;
        Int isReached = read(middle, moegpu::kTileRow) <= row;
        scf::YieldOp::create(
            b, ValueRange{isReached.select(middle, b(ends[0])),
                          isReached.select(b(ends[1]), middle - 1)});
      });
  return read(b(search.getResult(0)), moegpu::kTileExpert);
}

template <>
void Conversion<moe::ExpertLookupOp>::convert(
    moe::ExpertLookupOp op, Adaptor adaptor, KernelBuilder &b,
    ConversionPatternRewriter &rewriter) {
  ValueRange plan = adaptor.getPlan();
  // The tiles have a dynamic size, but are no rows, and are read at any entry.
  Value experts =
      moe::tabulate(b, plan[kSources].getType(), plan[kSources],
                    [&](Value row, Value) -> Value {
                      return findExpert(b, plan[kTiles], b(row)).toI32();
                    });
  rewriter.replaceOp(
      op, moe::tabulate(b, op.getType(), experts, [&](Value row, Value column) {
        Int expert = b(tensor::ExtractOp::create(b, experts, row)).toIndex();
        return tensor::ExtractOp::create(b, adaptor.getTable().front(),
                                         ValueRange{expert, column});
      }));
}

template <>
void Conversion<moe::CombineOp>::convert(moe::CombineOp op, Adaptor adaptor,
                                         KernelBuilder &b,
                                         ConversionPatternRewriter &rewriter) {
  Value positions = adaptor.getPlan()[kPositions];
  auto combine = moegpu::CombineOp::create(
      b, op.getType(), adaptor.getRows().front(), positions,
      getOptional(adaptor.getWeights()), ValueRange(),
      createEmptyLike(b, op.getType(), positions));
  addScalingBody(b, combine, op.getScale().convertToFloat());
  rewriter.replaceOp(op, combine);
}

/// Spares the kernels a special case for a block that is all of K, by making it
/// a power of two that covers K and the usual stages.
static moe::FormatAttr widenWholeBlock(moe::FormatAttr format, int64_t depth) {
  if (format.getBlockColumns() < depth)
    return format;
  constexpr int64_t kMinWholeBlock = 256;
  return moe::FormatAttr::get(
      format.getContext(), format.getEncoding(), format.getBlockRows(),
      llvm::PowerOf2Ceil(std::max<int64_t>(depth, kMinWholeBlock)),
      format.getPowerOfTwo());
}

static Value encode(KernelBuilder &b, Value input, Value scale,
                    moe::FormatAttr format, int64_t depth) {
  bool quantizes =
      moegpu::quantizesInput(format, b.getInsertionBlock()->getParentOp());
  bool shuffles = !quantizes || !format.getTraits().isNative();
  if (shuffles)
    input = alignRows(b, input, moegpu::kRunLength * moegpu::kElementBytes);
  auto encoding = b.getAttr<moegpu::RowEncodingAttr>(
      getElementTypeOrSelf(input), moe::getWidth(input),
      quantizes ? static_cast<int>(format.getGroupSize(depth)) : 0,
      quantizes && format.getPowerOfTwo(), shuffles);
  Type type = encoding.getRowsType();
  return moegpu::EncodeOp::create(b, type, input, quantizes ? scale : Value(),
                                  createEmptyLike(b, type, input), encoding)
      .getResult(0);
}

/// Views a row's scales and zero points as one vector.
static Value joinPairs(KernelBuilder &b, Value scales, moe::FormatAttr format) {
  if (!format.hasZeroPoints())
    return scales;
  SmallVector<ReassociationIndices> groups;
  for (int64_t dim :
       llvm::seq(cast<ShapedType>(scales.getType()).getRank() - 1))
    groups.push_back({dim});
  groups.back().push_back(groups.back().front() + 1);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointAfterValue(scales);
  return tensor::CollapseShapeOp::create(b, scales, groups);
}

template <typename OpT>
static moegpu::MatmulOp
createMatmul(KernelBuilder &b, OpT op,
             typename Conversion<OpT>::Adaptor adaptor) {
  Value input = alignRows(b, adaptor.getInput().front());
  moe::FormatAttr format = op.getFormatAttr();
  bool expands = format && op.getTransposed();
  Value weights = alignRows(b, adaptor.getWeights().front(),
                            expands ? moegpu::kRunLength / format.getPacking()
                                    : moegpu::kVectorBytes);
  if (expands) {
    format = widenWholeBlock(format, moe::getWidth(op.getResult()));
  } else if (format) {
    int64_t depth = moe::getWidth(op.getInput());
    input =
        encode(b, input, getOptional(adaptor.getInputScale()), format, depth);
    format = widenWholeBlock(format, depth);
  }
  auto matmul = moegpu::MatmulOp::create(
      b, input, weights, createEmptyLike(b, op.getType(), input));
  if (format)
    matmul.getScalesMutable().assign(
        joinPairs(b, adaptor.getScaleLevels()[0][0], format));
  if (op.getChannelScales())
    matmul.getChannelScalesMutable().assign(adaptor.getScaleLevels()[1]);
  matmul.getBiasMutable().assign(adaptor.getBias());
  if (expands)
    matmul.setExpandedAttr(format);
  else
    matmul.setFormatAttr(format);
  matmul.setTransposed(op.getTransposed());
  addScalingBody(b, matmul, 1);
  return matmul;
}

template <>
void Conversion<moe::MatmulOp>::convert(moe::MatmulOp op, Adaptor adaptor,
                                        KernelBuilder &b,
                                        ConversionPatternRewriter &rewriter) {
  rewriter.replaceOp(op, createMatmul(b, op, adaptor));
}

template <>
void Conversion<moe::ExpertMatmulOp>::convert(
    moe::ExpertMatmulOp op, Adaptor adaptor, KernelBuilder &b,
    ConversionPatternRewriter &rewriter) {
  moegpu::MatmulOp matmul = createMatmul(b, op, adaptor);
  matmul.getTilesMutable().assign(adaptor.getPlan()[kTiles]);
  rewriter.replaceOp(op, matmul);
}

/// Returns the first row of each of `matrices` equal runs of experts, and the
/// end of the last.
static Value createOffsets(KernelBuilder &b, Value counts, int64_t matrices) {
  int64_t experts = moe::getWidth(counts) / matrices;
  return moe::tabulateColumns(
      b, matrices + 1, b.getI32Type(), [&](Value index) {
        auto add = [&](Int expert, ValueRange sum) -> KernelBuilder::Values {
          return {b(sum[0]) +
                  b(tensor::ExtractOp::create(b, counts, Value(expert)))};
        };
        return b.fold(b.index(0), b(index) * experts, 1, {b.i32(0)}, add)
            .front();
      });
}

template <>
void Conversion<moe::OuterProductOp>::convert(
    moe::OuterProductOp op, Adaptor adaptor, KernelBuilder &b,
    ConversionPatternRewriter &rewriter) {
  RankedTensorType type = op.getType();
  Value offsets;
  if (op.getPlan())
    offsets = createOffsets(b, adaptor.getPlan()[kCounts],
                            type.getRank() == 3 ? type.getDimSize(0) : 1);
  Value lhs = alignRows(b, adaptor.getLhs().front());
  Value rhs = alignRows(b, adaptor.getRhs().front());
  rewriter.replaceOpWithNewOp<moegpu::OuterProductOp>(
      op, type, lhs, rhs, /*lhs_sources=*/nullptr, /*rhs_sources=*/nullptr,
      offsets, createEmptyLike(b, type, lhs));
}

static void replaceWithMap(Operation *op, ArrayRef<ValueRange> operands,
                           moe::GatingAttr gating, KernelBuilder &b,
                           ConversionPatternRewriter &rewriter) {
  auto inputs = llvm::map_to_vector(
      operands, [](ValueRange values) { return values.front(); });
  Value like = *llvm::find_if(
      inputs, [](Value input) { return moe::isRowsType(input.getType()); });
  Type type = op->getResult(0).getType();
  auto map = moegpu::MapOp::create(b, type, inputs,
                                   createEmptyLike(b, type, like), gating);
  rewriter.inlineRegionBefore(op->getRegion(0), map.getBody(),
                              map.getBody().end());
  rewriter.replaceOp(op, map);
}

template <>
void Conversion<moe::ActivationOp>::convert(
    moe::ActivationOp op, Adaptor adaptor, KernelBuilder &b,
    ConversionPatternRewriter &rewriter) {
  replaceWithMap(op, adaptor.getOperands(), op.getGatingAttr(), b, rewriter);
}

template <>
void Conversion<moe::ElementwiseOp>::convert(
    moe::ElementwiseOp op, Adaptor adaptor, KernelBuilder &b,
    ConversionPatternRewriter &rewriter) {
  replaceWithMap(op, adaptor.getOperands(), /*gating=*/nullptr, b, rewriter);
}

/// Explains what the GPU cannot do, ahead of a conversion that could only say
/// that it failed.
static LogicalResult verifySupported(Operation *op) {
  if (isa<moe::MatmulOpInterface, moe::OuterProductOp>(op) &&
      getElementTypeOrSelf(op->getOperand(0)).isF32())
    return op->emitOpError()
           << "multiplies f32, but the GPU takes bf16 or f16; "
              "f32 layers run on the CPU, and a model "
              "takes --dtype=bf16";
  if (isa<moe::MatmulOpInterface>(op)) {
    int64_t width = std::max(moe::getWidth(op->getOperand(0)),
                             moe::getWidth(op->getResult(0)));
    // Padding a width near 2^63 would overflow.
    if (width > INT32_MAX)
      return op->emitOpError() << "has a width of " << width
                               << ", but the GPU indexes a row with 32 bits";
  }
  for (Value operand : op->getOperands())
    if (isa<moe::PlanType>(operand.getType()) &&
        (!operand.getDefiningOp<moe::DispatchOp>() ||
         !isa_and_present<moe::MoeDialect>(op->getDialect())))
      return op->emitOpError() << "takes a plan, which on the GPU can only go "
                                  "straight from moe.dispatch to moe ops";
  int64_t experts = 0;
  if (auto route = dyn_cast<moe::RouteOp>(op))
    experts = route.getNumExperts();
  else if (auto dispatch = dyn_cast<moe::DispatchOp>(op))
    experts = dispatch.getPlan().getType().getNumExperts();
  if (experts > moegpu::kMaxExperts)
    return op->emitOpError() << "has " << experts << " experts, but the GPU "
                             << "takes at most " << moegpu::kMaxExperts;
  return success();
}

namespace {
struct ConvertMoeToMoeGPUPass
    : moe::impl::ConvertMoeToMoeGPUPassBase<ConvertMoeToMoeGPUPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    moegpu::registerTargets(registry);
  }

  void runOnOperation() override {
    auto gpu = moegpu::getTarget(UnknownLoc::get(&getContext()), chip, device);
    if (!gpu)
      return signalPassFailure();
    getOperation()->setAttr(moegpu::TargetAttr::kAttrName, gpu);
    if (getOperation()
            ->walk(
                [](Operation *op) { return WalkResult(verifySupported(op)); })
            .wasInterrupted())
      return signalPassFailure();

    TypeConverter converter;
    converter.addConversion([](Type type) { return type; });
    converter.addConversion(
        [](moe::PlanType plan, SmallVectorImpl<Type> &types) {
          types.append(getPlanTypes(plan));
          return success();
        });

    ConversionTarget target(getContext());
    target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
    target.addIllegalDialect<moe::MoeDialect>();
    target.addLegalOp<moe::CommunicateOp, moe::RankOp, moe::RankTokensOp,
                      moe::ReadCountsOp, moe::YieldOp>();

    RewritePatternSet patterns(&getContext());
    patterns
        .add<Conversion<moe::ActivationOp>, Conversion<moe::CombineOp>,
             Conversion<moe::DispatchOp>, Conversion<moe::ElementwiseOp>,
             Conversion<moe::ExpertCountsOp>, Conversion<moe::ExpertLookupOp>,
             Conversion<moe::ExpertMatmulOp>, Conversion<moe::LookupOp>,
             Conversion<moe::MapIdsOp>, Conversion<moe::MatmulOp>,
             Conversion<moe::OuterProductOp>, Conversion<moe::PaddingOp>,
             Conversion<moe::ReorderOp>, Conversion<moe::RestoreRowsOp>,
             Conversion<moe::RouteOp>, Conversion<moe::RowsToSlotsOp>,
             Conversion<moe::SaveRowsOp>, Conversion<moe::SlotsToRowsOp>>(
            converter, &getContext());
    if (failed(applyPartialConversion(getOperation(), target,
                                      std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace
