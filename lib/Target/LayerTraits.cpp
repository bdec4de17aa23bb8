//===- LayerTraits.cpp - What frameworks ask about a layer ----------------===//

#include "LayerTraits.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/PassManager.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Pipelines/Pipelines.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::moe;

/// Returns how many rows of `op` one token takes in a call.
static std::optional<uint64_t> countRowsPerToken(Operation *op) {
  uint64_t rows = 1;
  if (std::optional<RowSpace> space = getRowSpace(op->getResult(0));
      space && !space->isTokens())
    rows = cast<PlanType>(space->plan.getType()).getTopK();
  for (op = op->getParentOp(); !isa<func::FuncOp>(op); op = op->getParentOp()) {
    auto loop = dyn_cast<scf::ForOp>(op);
    std::optional<APInt> trips =
        loop ? loop.getStaticTripCount() : std::nullopt;
    if (!trips)
      return std::nullopt;
    rows = llvm::SaturatingMultiply(rows, trips->getLimitedValue());
  }
  return rows;
}

static std::optional<int64_t> countFlopsPerToken(func::FuncOp layer) {
  // The ops of such a layer see only some of the tokens or of the weights.
  if (MeshAttr::lookup(layer) || layer->hasAttr(MoeDialect::kMicroBatchesAttr))
    return std::nullopt;
  uint64_t flops = 0;
  WalkResult result = layer.walk([&](MatmulOpInterface op) {
    std::optional<uint64_t> rows = countRowsPerToken(op);
    if (!rows)
      return WalkResult::interrupt();
    auto matrix = llvm::SaturatingMultiply<uint64_t>(
        getWidth(op.getInput()), getWidth(op->getResult(0)));
    flops = llvm::SaturatingMultiplyAdd(*rows, matrix, flops);
    return WalkResult::advance();
  });
  if (result.wasInterrupted() || flops > INT64_MAX / 2)
    return std::nullopt;
  return 2 * flops;
}

/// Chunking knows which ops mix tokens, so this tries it on a copy.
static bool canBeChunked(ModuleOp module) {
  OwningOpRef<ModuleOp> copy = module.clone();
  ScopedDiagnosticHandler silence(module.getContext(), [](Diagnostic &) {});
  DistributeOptions options;
  options.chunkSize = 1;
  auto passes = PassManager::on<ModuleOp>(module.getContext());
  buildDistributePipeline(passes, options);
  return succeeded(passes.run(*copy));
}

LayerTraits LayerTraits::get(ModuleOp module) {
  func::FuncOp layer = *getLayerFunction(module);
  // Chunking allows for padding by position, and for results of all tokens.
  bool isPerToken = layer.getOps<PaddingOp>().empty() &&
                    llvm::all_of(layer.front().back().getOperands(), hasRows);
  return {countFlopsPerToken(layer), isPerToken && canBeChunked(module)};
}
