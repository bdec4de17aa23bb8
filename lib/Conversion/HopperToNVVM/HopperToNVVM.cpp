//===- HopperToNVVM.cpp - From tile ops to nvvm ---------------------------===//

#include "Lowering.h"
#include "Preconditions.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "moe/Conversion/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_CONVERTHOPPERTONVVMPASS
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

/// An external array of no length is the dynamic shared memory.
static void declareSharedMemory(gpu::GPUModuleOp module) {
  // The swizzle's pattern repeats after this many bytes.
  constexpr int kAlignment = kFragmentSize * kLineBytes;
  auto b = OpBuilder::atBlockBegin(module.getBody());
  LLVM::GlobalOp::create(
      b, module.getLoc(), LLVM::LLVMArrayType::get(b.getI8Type(), 0),
      /*isConstant=*/false, LLVM::Linkage::External, kSharedMemoryName,
      /*value=*/nullptr, kAlignment,
      static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared));
}

static void markKernel(PipelineOp pipeline) {
  pipeline->getParentOfType<FunctionOpInterface>()->setAttr(
      kScheduleAttr, ScheduleAttr::get(pipeline.getContext(),
                                       pipeline.getType().getSchedule()));
}

/// Unrolling a loop over stages gains nothing, costs compile time, and can make
/// ptxas move sums that are in flight.
static void keepRolled(scf::ForOp loop) {
  if (loop.getOps<AcquireOp>().empty() && loop.getOps<AwaitOp>().empty())
    return;
  Builder b(loop.getContext());
  auto unroll = b.getAttr<LLVM::LoopUnrollAttr>(
      /*disable=*/b.getBoolAttr(true), nullptr, nullptr, nullptr, nullptr,
      nullptr, nullptr);
  loop->setAttr("loop_annotation",
                b.getAttr<LLVM::LoopAnnotationAttr>(
                    nullptr, nullptr, nullptr, unroll, nullptr, nullptr,
                    nullptr, nullptr, nullptr, nullptr, nullptr, nullptr,
                    nullptr, nullptr, ArrayRef<LLVM::AccessGroupAttr>()));
}

static void addTypeConversions(TypeConverter &converter) {
  converter.addConversion([](Type type) { return type; });
  converter.addConversion([](PipelineType type) {
    return LLVM::LLVMPointerType::get(
        type.getContext(),
        static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared));
  });
  converter.addConversion([](TensorMapType type) {
    return LLVM::LLVMPointerType::get(type.getContext());
  });
  converter.addConversion(
      [](AccumulatorType type, SmallVectorImpl<Type> &types) {
        types.append(type.getBlocks(), getFragmentsType(type));
        return success();
      });
}

namespace {
struct ConvertHopperToNVVMPass
    : moe::impl::ConvertHopperToNVVMPassBase<ConvertHopperToNVVMPass> {
  void runOnOperation() override {
    gpu::GPUModuleOp module = getOperation();
    auto verify = [](Operation *op) {
      return WalkResult(verifyPreconditions(op));
    };
    if (module.walk(verify).wasInterrupted())
      return signalPassFailure();
    if (!module.lookupSymbol(kSharedMemoryName))
      declareSharedMemory(module);
    module.walk(markKernel);
    module.walk(keepRolled);

    TypeConverter converter;
    addTypeConversions(converter);
    ConversionTarget target(getContext());
    target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
    target.addIllegalDialect<HopperDialect>();
    target.addDynamicallyLegalOp<gpu::GPUFuncOp>([&](gpu::GPUFuncOp kernel) {
      return converter.isSignatureLegal(kernel.getFunctionType());
    });

    RewritePatternSet patterns(&getContext());
    populateFunctionOpInterfaceTypeConversionPattern<gpu::GPUFuncOp>(patterns,
                                                                     converter);
    scf::populateSCFStructuralTypeConversionsAndLegality(converter, patterns,
                                                         target);
    populateSynchronizationPatterns(patterns, converter);
    populateLoadPatterns(patterns, converter);
    populateMmaPatterns(patterns, converter);
    populateScaledMmaPatterns(patterns, converter);
    populatePackedMmaPatterns(patterns, converter);
    populateStorePatterns(patterns, converter);
    if (failed(applyPartialConversion(module, target, std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace
