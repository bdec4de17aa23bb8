//===- Stages.cpp - Runs of passes that the targets share -----------------===//

#include "Stages.h"

#include "mlir/Conversion/Passes.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Transforms/Passes.h"
#include "moe/ABI/Passes.h"
#include "moe/Conversion/Passes.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"
#include "moe/Pipelines/Pipelines.h"

using namespace mlir;

void moe::buildInlinePipeline(OpPassManager &pm) {
  pm.addPass(createInlinerPass());
}

void moe::addCleanup(OpPassManager &pm) {
  pm.addPass(createCSEPass());
  pm.addPass(createCanonicalizerPass());
}

void moe::addBufferization(OpPassManager &pm) {
  pm.addPass(createExposeBuffersPass());
  // No CSE yet: it would merge empty tensors, which then need copies.
  pm.addPass(memref::createResolveShapedTypeResultDimsPass());
  pm.addPass(createCanonicalizerPass());
  pm.addPass(bufferization::createEmptyTensorEliminationPass());
  pm.addPass(bufferization::createOneShotBufferizePass());
  // The first round takes buffers out of loops' results, so that the second
  // can see which copies are from a buffer to itself.
  addCleanup(pm);
  addCleanup(pm);
}

void moe::addBodyConversionToLLVM(OpPassManager &pm, bool x86Vector) {
  pm.addPass(memref::createExpandStridedMetadataPass());
  pm.addPass(createLowerAffinePass());
  ConvertVectorToLLVMPassOptions vectors;
  vectors.x86Vector = x86Vector;
  pm.addPass(createConvertVectorToLLVMPass(vectors));
  pm.addPass(createSCFToControlFlowPass());
  pm.addPass(createConvertMathToLLVMPass());
  pm.addPass(createArithToLLVMConversionPass());
  pm.addPass(createUBToLLVMConversionPass());
}

void moe::addRuntimeInterface(OpPassManager &pm) {
  pm.addPass(createConvertCollectivesToRuntimePass());
  pm.addPass(createEmitEntryPointsPass());
}

void moe::addFunctionConversionToLLVM(OpPassManager &pm) {
  pm.addPass(createConvertFuncToLLVMPass());
  pm.addPass(createConvertControlFlowToLLVMPass());
}
