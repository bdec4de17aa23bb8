//===- DistributePipeline.cpp - A layer over ranks, and in parts ----------===//

#include "moe/Dialect/Moe/Transforms/Passes.h"
#include "moe/Pipelines/Pipelines.h"

using namespace mlir;

// The order is: shard, fold, differentiate, chunk, micro-batch. The first three
// reason about straight-line code, and the parts that overlap are those of one
// chunk.
void moe::buildDistributePipeline(OpPassManager &pm,
                                  const DistributeOptions &options) {
  if (options.divideScale)
    pm.addPass(createDivideScalePass());
  DifferentiatePassOptions training = options.training;
  training.recompute |= options.chunkSize || options.microBatches != 1;
  if (options.shard.tp > 1 || options.shard.ep > 1 ||
      !training.gradients.empty()) {
    pm.addPass(createExpandTensorMathPass());
    pm.addPass(createRaiseElementwisePass());
  }
  pm.addPass(createShardPass(options.shard));
  if (options.foldSharedReduction)
    pm.addPass(createFoldSharedReductionPass());
  if (options.leavePartial)
    pm.addPass(createLeavePartialPass());
  if (!training.gradients.empty())
    pm.addPass(createDifferentiatePass(training));
  if (options.chunkSize)
    pm.addPass(
        createChunkActivationsPass({*options.chunkSize, /*whole=*/true}));
  if (options.microBatches != 1)
    pm.addPass(createMicroBatchPass({options.microBatches, /*whole=*/true}));
}
