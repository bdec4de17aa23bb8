//===- Pipelines.h - The order of the passes --------------------*- C++ -*-===//

#ifndef MOE_PIPELINES_PIPELINES_H
#define MOE_PIPELINES_PIPELINES_H

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"
#include "moe/Runtime/Generated.h"

#include <cstdint>
#include <optional>

namespace mlir::moe {

/// Registers the dialects and interface models that the pipelines need.
void registerDialects(DialectRegistry &registry);

/// Registers the project's passes and pipelines for the command line.
void registerPasses();

/// Inlines a layer's private functions, since the other passes follow no calls.
void buildInlinePipeline(OpPassManager &pm);

/// How a layer is spread over ranks, differentiated, and its tokens split into
/// parts.
struct DistributeOptions {
  ShardPassOptions shard;
  bool foldSharedReduction = true;
  /// Whether the caller sums the output over the ranks.
  bool leavePartial = false;
  /// Whether the output is divided by the routed scale.
  bool divideScale = false;

  /// Without gradients, the layer stays as it is.
  DifferentiatePassOptions training;
  /// The most tokens that are worked on at once.
  std::optional<int64_t> chunkSize;
  int64_t microBatches = 1;
};

/// Comes before either target's lowering, and gives a layer again: the one
/// that a rank runs.
void buildDistributePipeline(OpPassManager &pm,
                             const DistributeOptions &options);

/// Lowers a layer to the LLVM dialect.
void buildLowerToCPUPipeline(OpPassManager &pm,
                             MoeProcessor processor = MoeProcessor::AVX2);

struct NVVMOptions {
  /// The options of --moe-gpu-select-schedules.
  moegpu::SelectSchedulesPassOptions schedules;
  /// Those of --convert-moe-to-moe-gpu.
  std::string chip, device;
};

/// Lowers a layer to a host program in the LLVM dialect, and one `gpu.module`
/// of kernels in the LLVM and NVVM dialects.
void buildLowerToNVVMPipeline(OpPassManager &pm,
                              const NVVMOptions &options = {});

/// The first part of each of those, which ends once the workspace is planned.
void buildPlanForCPUPipeline(OpPassManager &pm);
void buildPlanForNVVMPipeline(OpPassManager &pm,
                              const NVVMOptions &options = {});

} // namespace mlir::moe

#endif // MOE_PIPELINES_PIPELINES_H
