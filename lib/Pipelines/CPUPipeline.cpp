//===- CPUPipeline.cpp - From the moe dialect to LLVM, for the CPU --------===//

#include "Stages.h"
#include "mlir/Conversion/Passes.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Transforms/Passes.h"
#include "moe/ABI/Passes.h"
#include "moe/Codegen/Passes.h"
#include "moe/Conversion/Passes.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"
#include "moe/Pipelines/Pipelines.h"

using namespace mlir;

static void addCodeGeneration(OpPassManager &pm, MoeProcessor processor) {
  pm.addPass(moe::createConvertLinalgToTasks());
  pm.addPass(moe::createConvertLinalgToVector(
      {processor != MoeProcessor::AVX2, processor == MoeProcessor::AVX512BF16,
       processor == MoeProcessor::AMX}));
  pm.addPass(createConvertLinalgToLoopsPass());
  pm.addPass(createConvertVectorToSCFPass(
      VectorTransferToSCFOptions().enableFullUnroll()));
  pm.addPass(memref::createFoldMemRefAliasOpsPass());
  moe::addCleanup(pm);
  pm.addPass(moe::createConvertTasksToRuntime());
  moe::addCleanup(pm);
}

/// LLVM would call a library for most math ops, and to round to bf16.
static void addArithmeticExpansion(OpPassManager &pm) {
  pm.addPass(moe::createMoeExpandMath());
  arith::ArithEmulateUnsupportedFloatsOptions emulation;
  emulation.sourceTypeStrs = {"bf16"};
  emulation.targetTypeStr = "f32";
  pm.addPass(arith::createArithEmulateUnsupportedFloats(emulation));
  arith::ArithExpandOpsPassOptions expansion;
  expansion.includeBf16 = true;
  pm.addPass(arith::createArithExpandOpsPass(expansion));
}

void moe::buildPlanForCPUPipeline(OpPassManager &pm) {
  pm.addPass(createVerifyLayerPass());
  pm.addPass(createExpandTensorMathPass());
  pm.addPass(createExpandShardingPass());
  pm.addPass(createConvertMoeToLinalg());
  addBufferization(pm);
  pm.addPass(createPlanWorkspacePass());
}

void moe::buildLowerToCPUPipeline(OpPassManager &pm, MoeProcessor processor) {
  buildPlanForCPUPipeline(pm);
  addCodeGeneration(pm, processor);
  addArithmeticExpansion(pm);
  addRuntimeInterface(pm);
  addBodyConversionToLLVM(pm, processor == MoeProcessor::AVX512BF16);
  pm.addPass(createFinalizeMemRefToLLVMConversionPass());
  if (processor == MoeProcessor::AMX)
    pm.addPass(createConvertAMXToLLVM());
  addFunctionConversionToLLVM(pm);
  pm.addPass(createReconcileUnrealizedCastsPass());
}
