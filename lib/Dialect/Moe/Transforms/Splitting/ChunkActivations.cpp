//===- ChunkActivations.cpp - A loop over chunks of the tokens ------------===//

#include "TokenWork.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/RankCounts.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/Moe/Transforms/HostLayers.h"
#include "moe/Dialect/Moe/Transforms/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_CHUNKACTIVATIONSPASS
#include "moe/Dialect/Moe/Transforms/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

/// Returns what the chunks put their parts of `output` into.
static Value createTotal(ImplicitLocOpBuilder &b, Value output, Value tokens) {
  if (hasRows(output))
    return tensor::EmptyOp::create(b, output.getType(), tokens);
  Value empty = tensor::EmptyOp::create(b, output.getType(), ValueRange());
  Value zero =
      arith::ConstantOp::create(b, b.getZeroAttr(getElementTypeOrSelf(output)));
  return linalg::FillOp::create(b, zero, empty).getResult(0);
}

static void chunk(func::FuncOp layer, TokenWork &work, int64_t chunkSize) {
  ImplicitLocOpBuilder b(layer.getLoc(), work.ops.front());
  Value tokens = tensor::DimOp::create(b, work.inputs.front(), 0);
  auto totals = llvm::map_to_vector(work.outputs, [&](Value output) {
    return createTotal(b, output, tokens);
  });

  // A rank that runs out of tokens still joins the others' collectives.
  MeshAttr mesh = MeshAttr::lookup(layer);
  bool isUneven = mesh && mesh.splitsTokens();
  Value end = tokens;
  if (isUneven)
    end = reduceCounts<arith::MaxSIOp>(
        b, RankTokensOp::create(b, mesh, Axis::All).getCounts());
  Value zero = arith::ConstantIndexOp::create(b, 0);
  Value step = arith::ConstantIndexOp::create(b, chunkSize);
  auto loop = scf::ForOp::create(b, zero, end, step, totals);
  if (totals.empty())
    loop.getBody()->clear();
  b.setInsertionPointToStart(loop.getBody());

  Value first = loop.getInductionVar();
  RowRange range = {first, createChunkRows(b, tokens, first, chunkSize)};
  if (isUneven)
    range.first = arith::MinSIOp::create(b, first, tokens);
  IRMapping mapping;
  for (Value count : work.rankCounts)
    mapping.map(count, createChunkRows(b, count, first, chunkSize));
  for (Value input : work.inputs)
    mapping.map(input, extractRows(b, input, range));
  for (Operation *op : work.ops)
    b.clone(*op, mapping);

  SmallVector<Value> updated;
  for (auto [output, total] :
       llvm::zip_equal(work.outputs, loop.getRegionIterArgs())) {
    Value part = mapping.lookup(output);
    updated.push_back(hasRows(output) ? insertRows(b, part, total, range)
                                      : addCounts(b, total, part));
  }
  scf::YieldOp::create(b, updated);
  work.replaceWith(loop.getResults());
}

static LogicalResult chunkLayer(ModuleOp module, int64_t chunkSize) {
  FailureOr<LayerSignature> signature = LayerSignature::get(module);
  if (failed(signature))
    return failure();
  func::FuncOp layer = *getLayerFunction(module);
  FailureOr<TokenWork> work = TokenWork::find(layer);
  if (failed(work))
    return failure();
  if (!work->ops.empty())
    chunk(layer, *work, std::min(chunkSize, signature->maxTokens));
  return success();
}

namespace {
struct ChunkActivationsPass
    : moe::impl::ChunkActivationsPassBase<ChunkActivationsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (chunkSize < 1) {
      emitError(UnknownLoc::get(&getContext()))
          << "the chunk size is " << chunkSize.getValue()
          << ", but must be at least 1";
      return signalPassFailure();
    }
    auto transform = [&](ModuleOp module) {
      return chunkLayer(module, chunkSize);
    };
    if (failed(whole ? transform(getOperation())
                     : transformLayers(getOperation(), transform)))
      signalPassFailure();
  }
};
} // namespace
