//===- MoeGPUToRuntime.cpp - From launches to runtime calls ---------------===//
//
// The functions and tables are those of moe/Runtime/Generated.h.
//
//===----------------------------------------------------------------------===//

#include "../HostBuilder.h"
#include "../KernelParameters.h"
#include "mlir/Conversion/ConvertToLLVM/ToLLVMInterface.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "moe/Conversion/Passes.h"
#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::moe {
#define GEN_PASS_DEF_CONVERTMOEGPUTORUNTIMEPASS
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using moe::HostBuilder;

namespace {
struct KernelEntry {
  int64_t threads;
  int64_t sharedBytes;
};

/// The launched kernels by name, in the order of `moeKernels`.
using KernelTable = llvm::MapVector<StringAttr, KernelEntry>;

struct MultiprocessorsLowering
    : ConvertOpToLLVMPattern<moegpu::MultiprocessorsOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(moegpu::MultiprocessorsOp op, OpAdaptor,
                  ConversionPatternRewriter &rewriter) const override {
    HostBuilder b(op, rewriter);
    rewriter.replaceOp(op, b.call("moeGetMultiprocessors", {}, b.getI64Type()));
    return success();
  }
};

struct LaunchLowering : ConvertOpToLLVMPattern<gpu::LaunchFuncOp> {
  LaunchLowering(const LLVMTypeConverter &converter, const KernelTable &kernels)
      : ConvertOpToLLVMPattern(converter), kernels(kernels) {}

  LogicalResult
  matchAndRewrite(gpu::LaunchFuncOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    HostBuilder b(op, rewriter);
    SmallVector<Value> parameters;
    for (auto [operand, lowered] :
         llvm::zip(op.getKernelOperands(), adaptor.getKernelOperands())) {
      // An architecture's own type is lowered to the address of its value.
      if (isa<LLVM::LLVMPointerType>(lowered.getType()) &&
          operand.getType() != lowered.getType()) {
        parameters.push_back(lowered);
        continue;
      }
      for (Value field : getPassedFields(b, operand, lowered))
        parameters.push_back(b.spill(field));
    }
    int64_t index = kernels.find(op.getKernelName()) - kernels.begin();
    b.call("moeLaunch",
           {b.integer(32, index), adaptor.getGridSizeX(), b.spill(parameters)});
    rewriter.eraseOp(op);
    return success();
  }

  SmallVector<Value> getPassedFields(HostBuilder &b, Value operand,
                                     Value lowered) const {
    SmallVector<Value> fields =
        getTypeConverter()->promoteOperands(b.getLoc(), operand, lowered, b);
    auto type = dyn_cast<MemRefType>(operand.getType());
    if (!type)
      return fields;
    SmallVector<Value> passed = {fields[1]};
    for (auto [field, known] : llvm::zip_equal(llvm::drop_begin(fields, 2),
                                               moe::getLayoutFields(type)))
      if (ShapedType::isDynamic(known))
        passed.push_back(field);
    return passed;
  }

  const KernelTable &kernels;
};

struct CopyLowering : ConvertOpToLLVMPattern<memref::CopyOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(memref::CopyOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    auto sourceType = dyn_cast<MemRefType>(op.getSource().getType());
    auto targetType = dyn_cast<MemRefType>(op.getTarget().getType());
    for (MemRefType type : {sourceType, targetType})
      if (!type || !type.areTrailingDimsContiguous(type.getRank()))
        return rewriter.notifyMatchFailure(op, "the buffers have gaps");

    HostBuilder b(op, rewriter);
    Location loc = op.getLoc();
    MemRefDescriptor source(adaptor.getSource()), target(adaptor.getTarget());
    Value bytes = getSizeInBytes(loc, sourceType.getElementType(), rewriter);
    for (int64_t dim = 0; dim < sourceType.getRank(); ++dim)
      bytes = LLVM::MulOp::create(b, bytes, source.size(b, loc, dim));
    b.call("moeCopy",
           {target.bufferPtr(b, loc, *getTypeConverter(), targetType),
            source.bufferPtr(b, loc, *getTypeConverter(), sourceType), bytes});
    rewriter.eraseOp(op);
    return success();
  }
};
} // namespace

static void defineCount(ModuleOp module, StringRef name, size_t count) {
  auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  LLVM::GlobalOp::create(b, b.getI32Type(), /*isConstant=*/true,
                         LLVM::Linkage::External, name,
                         b.getI32IntegerAttr(static_cast<int32_t>(count)));
}

/// Lowers the ops on streams and events, and defines how many there are.
static LogicalResult lowerStreams(ModuleOp module) {
  constexpr uint32_t kMaxStream = 31;
  uint32_t sideStreams = 0, events = 0;
  WalkResult result = module.walk([&](Operation *op) -> WalkResult {
    OpBuilder builder(op);
    HostBuilder b(op, builder);
    auto callWithEvent = [&](StringRef name, uint32_t event) {
      // Events come in a set with the streams.
      sideStreams = std::max(sideStreams, 1U);
      events = std::max(events, event + 1);
      b.call(name, b.integer(32, event));
    };
    if (auto use = dyn_cast<moegpu::UseStreamOp>(op)) {
      if (use.getStream() > kMaxStream)
        return use.emitOpError() << "names stream " << use.getStream()
                                 << ", but the last is " << kMaxStream;
      sideStreams = std::max(sideStreams, use.getStream());
      b.call("moeUseStream", {b.integer(32, use.getStream()),
                              b.integer(32, use.getBesideCollective())});
    } else if (auto record = dyn_cast<moegpu::RecordEventOp>(op)) {
      callWithEvent("moeRecordEvent", record.getEvent());
    } else if (auto await = dyn_cast<moegpu::AwaitEventOp>(op)) {
      callWithEvent("moeAwaitEvent", await.getEvent());
    } else {
      return WalkResult::advance();
    }
    op->erase();
    return WalkResult::advance();
  });
  defineCount(module, "moeSideStreamCount", sideStreams);
  defineCount(module, "moeEventCount", events);
  return failure(result.wasInterrupted());
}

static FailureOr<KernelTable> collectKernels(ModuleOp module) {
  KernelTable kernels;
  WalkResult result = module.walk([&](gpu::LaunchFuncOp launch) -> WalkResult {
    std::optional<int64_t> threads =
        getConstantIntValue(launch.getBlockSizeX());
    Value shared = launch.getDynamicSharedMemorySize();
    std::optional<int64_t> bytes = shared ? getConstantIntValue(shared) : 0;
    if (!threads || !bytes || launch.getKernelOperands().empty())
      return launch.emitOpError() << "needs a constant block size, a constant "
                                     "size of shared memory and an argument";
    kernels.insert({launch.getKernelName(), {*threads, *bytes}});
    return WalkResult::advance();
  });
  if (result.wasInterrupted())
    return failure();
  return kernels;
}

static void defineKernelTable(ModuleOp module, const KernelTable &kernels) {
  auto builder = OpBuilder::atBlockEnd(module.getBody());
  HostBuilder b(module, builder);
  defineCount(module, "moeKernelCount", kernels.size());

  auto entryType = LLVM::LLVMStructType::getLiteral(
      b.getContext(), {b.pointerType(), b.getI32Type(), b.getI32Type()});
  auto tableType = LLVM::LLVMArrayType::get(entryType, kernels.size());
  auto global = LLVM::GlobalOp::create(b, tableType, /*isConstant=*/true,
                                       LLVM::Linkage::External, "moeKernels",
                                       Attribute());
  b.createBlock(&global.getInitializerRegion());
  Value table = LLVM::ZeroOp::create(b, tableType);
  for (auto [index, kernel] : llvm::enumerate(kernels)) {
    auto [name, entry] = kernel;
    Value text =
        LLVM::createGlobalString(b.getLoc(), b, "name." + name.str(),
                                 name.str() + '\0', LLVM::Linkage::Private);
    SmallVector<Value> fields = {text, b.integer(32, entry.threads),
                                 b.integer(32, entry.sharedBytes)};
    for (auto [position, field] : llvm::enumerate(fields))
      table =
          LLVM::InsertValueOp::create(b, table, field,
                                      ArrayRef{static_cast<int64_t>(index),
                                               static_cast<int64_t>(position)});
  }
  LLVM::ReturnOp::create(b, table);
}

namespace {
struct ConvertMoeGPUToRuntimePass
    : moe::impl::ConvertMoeGPUToRuntimePassBase<ConvertMoeGPUToRuntimePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto chip = moegpu::TargetAttr::require(module);
    FailureOr<KernelTable> kernels = collectKernels(module);
    if (!chip || failed(kernels) || failed(lowerStreams(module)))
      return signalPassFailure();

    LLVMTypeConverter converter(&getContext());
    LLVMConversionTarget target(getContext());
    target.addIllegalOp<gpu::LaunchFuncOp, memref::CopyOp,
                        moegpu::MultiprocessorsOp>();
    target.addLegalOp<gpu::GPUModuleOp>();
    target.markOpRecursivelyLegal<gpu::GPUModuleOp>();

    RewritePatternSet patterns(&getContext());
    patterns.add<CopyLowering, MultiprocessorsLowering>(converter);
    patterns.add<LaunchLowering>(converter, *kernels);
    if (auto *architecture = dyn_cast<ConvertToLLVMPatternInterface>(
            chip.getGenerator().getDialect()))
      architecture->populateConvertToLLVMConversionPatterns(target, converter,
                                                            patterns);
    if (failed(applyPartialConversion(module, target, std::move(patterns))))
      return signalPassFailure();
    defineKernelTable(module, *kernels);
  }
};
} // namespace
