//===- Finalize.cpp - From gpu.func to llvm.func --------------------------===//

#include "../KernelParameters.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "moe/Conversion/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_FINALIZEMOEGPUTONVVMPASS
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;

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
    for (auto kernel : getOperation().getOps<LLVM::LLVMFuncOp>())
      if (FunctionType signature = signatures.lookup(kernel.getNameAttr()))
        dropKnownFields(kernel, signature);
    // Upstream defines dynamic shared memory, which PTX takes for one byte.
    for (auto global : getOperation().getOps<LLVM::GlobalOp>())
      if (auto array = dyn_cast<LLVM::LLVMArrayType>(global.getType());
          array && array.getNumElements() == 0)
        global.setLinkage(LLVM::Linkage::External);
  }
};
} // namespace
