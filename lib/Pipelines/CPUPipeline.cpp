//===- CPUPipeline.cpp - From the moe dialect to LLVM, for the CPU --------===//

#include "mlir/Conversion/Passes.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Transforms/Passes.h"
#include "moe/Conversion/Passes.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"
#include "moe/Pipelines/Pipelines.h"

using namespace mlir;

static void addCleanup(OpPassManager &pm) {
  pm.addPass(createCSEPass());
  pm.addPass(createCanonicalizerPass());
}

static void addBufferization(OpPassManager &pm) {
  pm.addPass(moe::createExposeBuffersPass());
  // No CSE yet: it would merge empty tensors, which then need copies.
  pm.addPass(memref::createResolveShapedTypeResultDimsPass());
  pm.addPass(createCanonicalizerPass());
  pm.addPass(bufferization::createEmptyTensorEliminationPass());
  pm.addPass(bufferization::createOneShotBufferizePass());
  // The first round takes buffers out of loops' results, so that the second
  // can see which copies are from a buffer to itself.
  addCleanup(pm);
  addCleanup(pm);
  pm.addPass(moe::createPlanWorkspacePass());
}

static void addCodeGeneration(OpPassManager &pm) {
  pm.addPass(moe::createConvertLinalgToTasks());
  pm.addPass(moe::createConvertLinalgToVector());
  pm.addPass(createConvertLinalgToLoopsPass());
  pm.addPass(createConvertVectorToSCFPass(
      VectorTransferToSCFOptions().enableFullUnroll()));
  pm.addPass(memref::createFoldMemRefAliasOpsPass());
  addCleanup(pm);
  pm.addPass(moe::createConvertTasksToRuntime());
  addCleanup(pm);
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

static void addConversionToLLVM(OpPassManager &pm) {
  pm.addPass(moe::createEmitEntryPointsPass());
  pm.addPass(memref::createExpandStridedMetadataPass());
  pm.addPass(createLowerAffinePass());
  pm.addPass(createConvertVectorToLLVMPass());
  pm.addPass(createSCFToControlFlowPass());
  pm.addPass(createFinalizeMemRefToLLVMConversionPass());
  pm.addPass(createConvertMathToLLVMPass());
  pm.addPass(createArithToLLVMConversionPass());
  pm.addPass(createUBToLLVMConversionPass());
  pm.addPass(createConvertFuncToLLVMPass());
  pm.addPass(createConvertControlFlowToLLVMPass());
  pm.addPass(createReconcileUnrealizedCastsPass());
}

void moe::buildLowerToCPUPipeline(OpPassManager &pm) {
  pm.addPass(createConvertMoeToLinalg());
  addBufferization(pm);
  addCodeGeneration(pm);
  addArithmeticExpansion(pm);
  addConversionToLLVM(pm);
}
