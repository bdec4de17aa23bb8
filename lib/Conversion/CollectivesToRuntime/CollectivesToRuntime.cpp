//===- CollectivesToRuntime.cpp - From collectives to runtime calls -------===//
//
// The functions are those of moe/Runtime/Generated.h.
//
//===----------------------------------------------------------------------===//

#include "../HostBuilder.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "moe/Conversion/Passes.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Runtime/Generated.h"

namespace mlir::moe {
#define GEN_PASS_DEF_CONVERTCOLLECTIVESTORUNTIMEPASS
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

static MoeAxis getRuntimeAxis(MeshAttr mesh, Axis axis) {
  if (mesh.getSize(axis) == mesh.getSize(Axis::All))
    return MoeAxis::All;
  return axis == Axis::TP ? MoeAxis::TP : MoeAxis::EP;
}

static MoeElement getRuntimeElement(Type type) {
  if (type.isInteger())
    return type.isInteger(32) ? MoeElement::I32 : MoeElement::I64;
  if (type.isF32())
    return MoeElement::F32;
  return type.isF16() ? MoeElement::F16 : MoeElement::BF16;
}

/// Returns how far apart the numbers of an axis's ranks are.
static int64_t getStride(MeshAttr mesh, Axis axis) {
  return axis == Axis::EP ? mesh.getTp() : 1;
}

static Value createIndexAlong(HostBuilder &b, MeshAttr mesh, Axis axis,
                              Value rank) {
  Value steps =
      LLVM::UDivOp::create(b, rank, b.integer(64, getStride(mesh, axis)));
  return LLVM::URemOp::create(b, steps, b.integer(64, mesh.getSize(axis)));
}

static Value createRank(HostBuilder &b) {
  return b.call("moeGetRank", {}, b.getI64Type()).getResult();
}

static bool isDenseBuffer(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  return buffer && buffer.areTrailingDimsContiguous(buffer.getRank());
}

namespace {
struct RankLowering : ConvertOpToLLVMPattern<RankOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(RankOp op, OpAdaptor,
                  ConversionPatternRewriter &rewriter) const override {
    HostBuilder b(op, rewriter);
    rewriter.replaceOp(op, createIndexAlong(b, MeshAttr::lookup(op),
                                            op.getAxis(), createRank(b)));
    return success();
  }
};

struct RankTokensLowering : ConvertOpToLLVMPattern<RankTokensOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(RankTokensOp op, OpAdaptor,
                  ConversionPatternRewriter &rewriter) const override {
    HostBuilder b(op, rewriter);
    MeshAttr mesh = MeshAttr::lookup(op);
    Value stride = b.integer(64, getStride(mesh, op.getAxis()));
    Value rank = createRank(b);
    Value index = createIndexAlong(b, mesh, op.getAxis(), rank);
    Value other =
        LLVM::SubOp::create(b, rank, LLVM::MulOp::create(b, index, stride));
    SmallVector<Value> counts(op.getNumResults());
    for (Value &count : counts) {
      count = b.call("moeGetRankTokens", other, b.getI64Type()).getResult();
      other = LLVM::AddOp::create(b, other, stride);
    }
    rewriter.replaceOp(op, counts);
    return success();
  }
};

struct ReadCountsLowering : ConvertOpToLLVMPattern<ReadCountsOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(ReadCountsOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    if (!isDenseBuffer(op.getInput().getType()))
      return rewriter.notifyMatchFailure(op, "not a buffer without gaps");
    HostBuilder b(op, rewriter);
    Type i32 = b.getI32Type();
    int32_t count = op.getNumResults();
    Value array = b.allocate(LLVM::LLVMArrayType::get(i32, count));
    Value source = MemRefDescriptor(adaptor.getInput())
                       .bufferPtr(b, b.getLoc(), *getTypeConverter(),
                                  cast<MemRefType>(op.getInput().getType()));
    b.call("moeCopyToHost",
           {array, source, b.integer(64, count * sizeof(int32_t))});

    SmallVector<Value> counts;
    for (int32_t i = 0; i < count; ++i) {
      Value address =
          LLVM::GEPOp::create(b, b.pointerType(), i32, array, LLVM::GEPArg(i));
      counts.push_back(LLVM::ZExtOp::create(
          b, b.getI64Type(), LLVM::LoadOp::create(b, i32, address)));
    }
    rewriter.replaceOp(op, counts);
    return success();
  }
};

struct CommunicateLowering : ConvertOpToLLVMPattern<CommunicateOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(CommunicateOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    if (!isDenseBuffer(op.getInput().getType()) ||
        !isDenseBuffer(op.getOutput().getType()))
      return rewriter.notifyMatchFailure(op, "not buffers without gaps");
    HostBuilder b(op, rewriter);
    auto type = cast<MemRefType>(op.getInput().getType());
    MemRefDescriptor input(adaptor.getInput());
    Value source = input.bufferPtr(b, b.getLoc(), *getTypeConverter(), type);
    Value target = MemRefDescriptor(adaptor.getOutput())
                       .bufferPtr(b, b.getLoc(), *getTypeConverter(),
                                  cast<MemRefType>(op.getOutput().getType()));
    Value axis = b.integer(32, llvm::to_underlying(getRuntimeAxis(
                                   MeshAttr::lookup(op), op.getAxis())));
    Value element = b.integer(
        32, llvm::to_underlying(getRuntimeElement(type.getElementType())));
    int64_t width = ShapedType::getNumElements(type.getShape().drop_front());
    Value rowElements = b.integer(64, width);
    Value rowBytes = b.integer(64, width * type.getElementTypeBitWidth() / 8);
    SmallVector<Value> counts(adaptor.getCounts());

    switch (op.getKind()) {
    case Collective::AllReduce:
      b.call(
          "moeAllReduce",
          {axis, element, target, source,
           LLVM::MulOp::create(b, input.size(b, b.getLoc(), 0), rowElements)});
      break;
    case Collective::AllGather:
      b.call("moeAllGather", {axis, target, source, b.spill(counts), rowBytes});
      break;
    case Collective::ReduceScatter:
      b.call("moeReduceScatter",
             {axis, element, target, source, b.spill(counts), rowElements});
      break;
    case Collective::AllToAll: {
      ArrayRef<Value> send = ArrayRef(counts).take_front(counts.size() / 2);
      ArrayRef<Value> receive = ArrayRef(counts).drop_front(send.size());
      b.call("moeAllToAll",
             {axis, target, b.spill(receive), source, b.spill(send), rowBytes});
      break;
    }
    }
    rewriter.eraseOp(op);
    return success();
  }
};

struct ConvertCollectivesToRuntimePass
    : moe::impl::ConvertCollectivesToRuntimePassBase<
          ConvertCollectivesToRuntimePass> {
  void runOnOperation() override {
    LLVMTypeConverter converter(&getContext());
    LLVMConversionTarget target(getContext());
    target.addIllegalOp<CommunicateOp, RankOp, RankTokensOp, ReadCountsOp>();
    RewritePatternSet patterns(&getContext());
    patterns.add<CommunicateLowering, RankLowering, RankTokensLowering,
                 ReadCountsLowering>(converter);
    if (failed(applyPartialConversion(getOperation(), target,
                                      std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace
