//===- Finalize.cpp - From gpu.func to llvm.func --------------------------===//

#include "../KernelParameters.h"
#include "Lowering.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "moe/Conversion/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_FINALIZEMOEGPUTONVVMPASS
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moegpu;

/// Removes the fields of descriptors that no launch passes. `signature` is the
/// kernel's from before its memrefs were taken apart.
static void dropKnownFields(LLVM::LLVMFuncOp kernel, FunctionType signature) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
  BitVector dropped(kernel.getNumArguments());
  auto drop = [&](BlockArgument field, Value replacement) {
    field.replaceAllUsesWith(replacement);
    dropped.set(field.getArgNumber());
  };
  const BlockArgument *next = kernel.getArguments().begin();
  for (Type input : signature.getInputs()) {
    auto type = dyn_cast<MemRefType>(input);
    if (!type) {
      next += isa<UnrankedMemRefType>(input) ? 2 : 1;
      continue;
    }
    BlockArgument allocated = *next++, aligned = *next++;
    drop(allocated, aligned);
    for (int64_t known : moe::getLayoutFields(type)) {
      BlockArgument field = *next++;
      if (ShapedType::isStatic(known))
        drop(field, LLVM::ConstantOp::create(b, field.getType(), known));
    }
  }
  // `eraseArguments` cannot make the type of a function that returns void.
  SmallVector<Type> kept;
  for (BlockArgument field : kernel.getArguments())
    if (!dropped[field.getArgNumber()])
      kept.push_back(field.getType());
  function_interface_impl::eraseFunctionArguments(
      kernel, dropped,
      LLVM::LLVMFunctionType::get(kernel.getFunctionType().getReturnType(),
                                  kept));
}

/// TMA reads a map straight from the kernel's parameters.
static void passMapByValue(LLVM::LLVMFuncOp kernel, unsigned index) {
  Builder b(kernel.getContext());
  kernel.setArgAttr(
      index, LLVM::LLVMDialect::getByValAttrName(),
      TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), kTensorMapBytes)));
  kernel.setArgAttr(index, LLVM::LLVMDialect::getAlignAttrName(),
                    b.getI64IntegerAttr(kTensorMapAlignment));
  kernel.setArgAttr(index, NVVM::NVVMDialect::getGridConstantAttrName(),
                    b.getUnitAttr());
}

static void finalizeKernel(LLVM::LLVMFuncOp kernel) {
  auto schedule =
      dyn_cast_if_present<ScheduleAttr>(kernel->removeAttr(kScheduleAttr));
  if (!schedule)
    return;
  kernel.walk([&](NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp copy) {
    auto map = dyn_cast<BlockArgument>(copy.getTmaDescriptor());
    if (map && map.getOwner()->isEntryBlock())
      passMapByValue(kernel, map.getArgNumber());
  });
  Builder b(kernel.getContext());
  // Without a bound on its blocks, ptxas ignores a kernel's setmaxnreg.
  kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                  b.getI32IntegerAttr(schedule.getBlocks()));
  if (int size = schedule.getCluster(); size > 1)
    kernel->setAttr(NVVM::NVVMDialect::getClusterDimAttrName(),
                    b.getDenseI32ArrayAttr({size, 1, 1}));
}

namespace {
struct FinalizeMoeGPUToNVVMPass
    : moe::impl::FinalizeMoeGPUToNVVMPassBase<FinalizeMoeGPUToNVVMPass> {
  void runOnOperation() override {
    DenseMap<StringAttr, FunctionType> signatures;
    for (auto function : getOperation().getOps<gpu::GPUFuncOp>())
      if (function.isKernel())
        signatures[function.getNameAttr()] = function.getFunctionType();

    LLVMTypeConverter converter(&getContext());
    configureGpuToNVVMTypeConverter(converter);
    LLVMConversionTarget target(getContext());
    target.addLegalDialect<NVVM::NVVMDialect>();
    target.addIllegalDialect<gpu::GPUDialect>();
    target.addLegalOp<gpu::GPUModuleOp>();

    RewritePatternSet patterns(&getContext());
    populateGpuToNVVMConversionPatterns(converter, patterns);
    populateGpuSubgroupReduceOpLoweringPattern(converter, patterns);
    populateFinalizeMemRefToLLVMConversionPatterns(converter, patterns);
    cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
    if (failed(applyPartialConversion(getOperation(), target,
                                      std::move(patterns))))
      return signalPassFailure();
    for (auto kernel : getOperation().getOps<LLVM::LLVMFuncOp>()) {
      if (FunctionType signature = signatures.lookup(kernel.getNameAttr()))
        dropKnownFields(kernel, signature);
      finalizeKernel(kernel);
    }
  }
};
} // namespace
