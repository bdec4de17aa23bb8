//===- NVVMPipeline.cpp - From the moe dialect to LLVM, for a GPU ---------===//

#include "Stages.h"
#include "mlir/Conversion/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/Passes.h"
#include "moe/ABI/Passes.h"
#include "moe/Codegen/Passes.h"
#include "moe/Conversion/Passes.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"
#include "moe/Pipelines/Pipelines.h"

using namespace mlir;

static void addKernelConversion(OpPassManager &pm) {
  // Math is expanded while each body still stands once, at its own location.
  moe::MoeExpandMathOptions math;
  math.keepExp = true;
  pm.addPass(moe::createMoeExpandMath(math));
  pm.addPass(moe::createConvertHopperToNVVMPass());
  pm.addPass(moe::createConvertMoeGPUToNVVMPass());
  pm.addPass(moe::createConvertFastMathToNVVMPass());

  // What is nested runs on the kernels side by side.
  OpPassManager &kernel = pm.nest<gpu::GPUFuncOp>();
  moe::addCleanup(kernel);
  moe::addBodyConversionToLLVM(kernel);
  pm.addPass(moe::createFinalizeMoeGPUToNVVMPass());

  OpPassManager &function = pm.nest<LLVM::LLVMFuncOp>();
  function.addPass(moe::createFinalizeHopperToNVVMPass());
  function.addPass(createConvertNVVMToLLVMPass());
  function.addPass(createReconcileUnrealizedCastsPass());
  // LLVM would not merge branches that differ only in a TMA load's operands.
  function.addPass(createCanonicalizerPass(
      GreedyRewriteConfig().setRegionSimplificationLevel(
          GreedySimplifyRegionLevel::Aggressive)));
}

void moe::buildPlanForNVVMPipeline(OpPassManager &pm,
                                   const NVVMOptions &options) {
  pm.addPass(createVerifyLayerPass());
  pm.addPass(createExpandTensorMathPass());
  pm.addPass(createRaiseElementwisePass());
  addCleanup(pm);
  pm.addPass(createExpandShardingPass());
  pm.addPass(createConvertMoeToMoeGPUPass({options.chip, options.device}));
  pm.addNestedPass<func::FuncOp>(moegpu::createFusePass());
  pm.addNestedPass<func::FuncOp>(moegpu::createMergeSharedExpertPass());
  pm.addPass(createConvertLinalgToMoeGPUPass());
  addBufferization(pm);

  // These need to tell buffers apart, which views of one workspace would hide.
  // Schedules come last, as they put the kernels into branches.
  pm.addNestedPass<func::FuncOp>(moegpu::createAssignStreamsPass());
  pm.addNestedPass<func::FuncOp>(moegpu::createJoinLaunchesPass());
  pm.addNestedPass<func::FuncOp>(moegpu::createOverlapLaunchesPass());
  pm.addNestedPass<func::FuncOp>(
      moegpu::createSelectSchedulesPass(options.schedules));
  pm.addPass(createPlanWorkspacePass());
}

void moe::buildLowerToNVVMPipeline(OpPassManager &pm,
                                   const NVVMOptions &options) {
  buildPlanForNVVMPipeline(pm, options);
  pm.addNestedPass<func::FuncOp>(createBuildKernelsPass());
  pm.addPass(createOutlineKernelsPass());
  addCleanup(pm);

  // The launches go first, while their operands still match the kernels'.
  pm.addPass(createConvertMoeGPUToRuntimePass());
  addRuntimeInterface(pm);
  // So does the rest of the host. Lowered kernels are large, and each later
  // pass on the module walks and verifies them.
  addBodyConversionToLLVM(pm.nest<func::FuncOp>());
  addFunctionConversionToLLVM(pm);
  addKernelConversion(pm.nest<gpu::GPUModuleOp>());
  // Any sooner, this would convert the kernels' memrefs too.
  pm.addPass(createFinalizeMemRefToLLVMConversionPass());
  pm.addNestedPass<LLVM::LLVMFuncOp>(createReconcileUnrealizedCastsPass());
}
