//===- NVVMPipeline.cpp - From the moe dialect to LLVM, for sm_90a --------===//

#include "Stages.h"
#include "mlir/Conversion/Passes.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/Passes.h"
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
  pm.addPass(moe::createConvertMoeGPUToNVVMPass());
  pm.addPass(moe::createConvertFastMathToNVVMPass());
  pm.addPass(arith::createArithExpandOpsPass());
  moe::addCleanup(pm);

  moe::addBodyConversionToLLVM(pm);
  pm.addPass(moe::createFinalizeMoeGPUToNVVMPass());
  pm.addPass(createConvertNVVMToLLVMPass());
  pm.addPass(createReconcileUnrealizedCastsPass());
  // LLVM would not merge branches that differ only in a TMA load's operands.
  pm.addPass(createCanonicalizerPass(
      GreedyRewriteConfig().setRegionSimplificationLevel(
          GreedySimplifyRegionLevel::Aggressive)));
}

void moe::buildPlanForNVVMPipeline(
    OpPassManager &pm, const moegpu::SelectSchedulesPassOptions &schedules) {
  addCleanup(pm);
  pm.addPass(createExpandShardingPass());
  pm.addPass(createConvertMoeToMoeGPUPass());
  pm.addNestedPass<func::FuncOp>(moegpu::createFusePass());
  pm.addNestedPass<func::FuncOp>(moegpu::createMergeSharedExpertPass());
  addBufferization(pm);
  pm.addPass(moegpu::createHoistPaddingPass());

  // These need to tell buffers apart, which views of one workspace would hide.
  // Schedules come last, as they put the kernels into branches.
  pm.addNestedPass<func::FuncOp>(moegpu::createAssignStreamsPass());
  pm.addNestedPass<func::FuncOp>(moegpu::createOverlapLaunchesPass());
  pm.addNestedPass<func::FuncOp>(moegpu::createSelectSchedulesPass(schedules));
  pm.addPass(createPlanWorkspacePass());
}

void moe::buildLowerToNVVMPipeline(
    OpPassManager &pm, const moegpu::SelectSchedulesPassOptions &schedules) {
  buildPlanForNVVMPipeline(pm, schedules);
  pm.addNestedPass<func::FuncOp>(moegpu::createBuildKernelsPass());
  pm.addPass(moegpu::createOutlineKernelsPass());
  addCleanup(pm);

  // The launches go first, while their operands still match the kernels'.
  pm.addPass(createConvertMoeGPUToRuntimePass());
  addRuntimeInterface(pm);
  // Few passes may run on the whole module from here on: each would walk and
  // verify the lowered kernels, which are most of it.
  addBodyConversionToLLVM(pm.nest<func::FuncOp>());
  addKernelConversion(pm.nest<gpu::GPUModuleOp>());
  addFunctionConversionToLLVM(pm);
}
