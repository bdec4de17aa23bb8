//===- WorkspaceLimit.cpp - The chunk size that fits ----------------------===//
//
// No formula estimates the workspace: each size that is tried is planned by the
// target's own passes.
//
//===----------------------------------------------------------------------===//

#include "WorkspaceLimit.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "moe/ABI/ForwardFunction.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"

#include <cmath>

using namespace mlir;
using namespace mlir::moe;

/// A chunk that has room for whole tiles of a dense matmul takes only those.
constexpr int64_t kChunkStep = 128;

static int64_t roundChunkSize(int64_t size) {
  return size < kChunkStep ? size : size / kChunkStep * kChunkStep;
}

static FailureOr<int64_t> evaluate(func::FuncOp function, int64_t argument) {
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  function.getArgument(0).replaceAllUsesWith(
      arith::ConstantOp::create(b, b.getI64IntegerAttr(argument)));
  if (succeeded(applyPatternsGreedily(function, FrozenRewritePatternSet())))
    if (std::optional<int64_t> result =
            getConstantIntValue(function.front().back().getOperand(0)))
      return *result;
  return emitError(function.getLoc())
         << "the workspace depends on more than the token count";
}

/// Returns the workspace for `tokens`, in chunks of `chunkSize`.
static FailureOr<int64_t> planWorkspace(ModuleOp layer, const Variant &variant,
                                        const CompileOptions &options,
                                        int64_t chunkSize, int64_t tokens) {
  DistributeOptions layout = options.distribute;
  layout.chunkSize = chunkSize;
  auto passes = PassManager::on<ModuleOp>(layer.getContext());
  buildDistributePipeline(passes, layout);
  variant.buildPlanPipeline(passes, options.gpu);
  OwningOpRef<ModuleOp> copy = layer.clone();
  if (failed(passes.run(*copy)))
    return failure();
  return evaluate(copy->lookupSymbol<func::FuncOp>(kWorkspaceSizeEntry),
                  tokens);
}

FailureOr<int64_t> moe::chooseChunkSize(ModuleOp layer,
                                        ArrayRef<Variant> variants,
                                        const CompileOptions &options) {
  Location loc = UnknownLoc::get(layer.getContext());
  FailureOr<LayerSignature> signature = LayerSignature::get(layer);
  if (failed(signature))
    return failure();
  int64_t limit = options.workspaceLimit.value_or(INT64_MAX);
  auto plan = [&](int64_t chunkSize) -> FailureOr<int64_t> {
    int64_t most = 0;
    // Those of the CPU have one plan.
    for (const Variant &variant :
         options.isForGPU() ? variants : variants.take_back()) {
      FailureOr<int64_t> bytes = planWorkspace(layer, variant, options,
                                               chunkSize, signature->maxTokens);
      if (failed(bytes))
        return failure();
      most = std::max(most, *bytes);
    }
    return most;
  };

  FailureOr<int64_t> bytes = plan(1);
  if (failed(bytes))
    return failure();
  if (*bytes > limit)
    return emitError(loc) << "the workspace limit is " << limit
                          << " bytes, but the least that would do is " << *bytes
                          << ", for chunks of 1 token";

  int64_t fits = 1, tooLarge = signature->maxTokens + 1;
  while (roundChunkSize(tooLarge - 1) > fits) {
    // Sizes span many powers of two, so this halves the range's logarithm.
    int64_t middle = std::llround(std::sqrt(fits * tooLarge));
    int64_t next = fits + (fits < kChunkStep ? 1 : kChunkStep);
    int64_t size =
        std::max(next, roundChunkSize(std::min(middle, tooLarge - 1)));
    FailureOr<int64_t> needed = plan(size);
    if (failed(needed))
      return failure();
    if (*needed <= limit) {
      fits = size;
      bytes = needed;
    } else {
      tooLarge = size;
    }
  }
  if (options.verbose)
    emitRemark(loc) << "chunks of " << fits << " tokens take a workspace of "
                    << *bytes << " bytes";
  return fits;
}
