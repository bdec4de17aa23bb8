//===- LinalgToTasks.cpp - Tiles linalg ops into parallel loops -----------===//

#include "../Tileable.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/TileUsingInterface.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Conversion/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_CONVERTLINALGTOTASKS
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using LoopType = scf::SCFTilingOptions::LoopType;

/// The block of a product's result that one task computes. Its operands stay
/// in the second-level cache for the usual depths, and it is narrow enough for
/// one token to occupy every core.
static constexpr int64_t kProductRows = 48;
static constexpr int64_t kProductColumns = 32;
/// Experts make more tasks. The start of each finds no weights prefetched.
static constexpr int64_t kExpertColumns = 64;
static constexpr int64_t kDecodedExpertColumns = 256;

/// Enough elements to outweigh handing a task to a thread.
static constexpr int64_t kElementsPerTask = 16384;

/// Replaces `op` by loops around its tiles. A size of 0 leaves a loop whole.
static FailureOr<scf::SCFTilingResult> tile(RewriterBase &rewriter,
                                            Operation *op, LoopType loopType,
                                            ArrayRef<int64_t> sizes) {
  SmallVector<OpFoldResult> tileSizes =
      getAsIndexOpFoldResult(op->getContext(), sizes);
  scf::SCFTilingOptions options;
  options.setLoopType(loopType).setTileSizes(tileSizes);
  rewriter.setInsertionPoint(op);
  FailureOr<scf::SCFTilingResult> result =
      scf::tileUsingSCF(rewriter, cast<TilingInterface>(op), options);
  if (failed(result))
    return op->emitOpError() << "cannot be tiled into tasks";
  rewriter.eraseOp(op);
  return result;
}

/// Returns true if all that `loop` does besides `product` is to locate the
/// operands, which each task can then repeat.
static bool onlyLocates(scf::ForallOp loop, Operation *product) {
  return llvm::all_of(loop.getBody()->without_terminator(), [&](Operation &op) {
    auto load = dyn_cast<memref::LoadOp>(op);
    return &op == product || isMemoryEffectFree(&op) ||
           (load && load.getType().isIndex());
  });
}

/// Replaces `outer` and its child `inner`, whose bounds are static, by one
/// loop.
static void merge(RewriterBase &rewriter, scf::ForallOp outer,
                  scf::ForallOp inner) {
  auto join = [](SmallVector<OpFoldResult> first, ArrayRef<OpFoldResult> rest) {
    llvm::append_range(first, rest);
    return first;
  };
  rewriter.setInsertionPoint(outer);
  auto merged = scf::ForallOp::create(
      rewriter, outer.getLoc(),
      join(outer.getMixedLowerBound(), inner.getMixedLowerBound()),
      join(outer.getMixedUpperBound(), inner.getMixedUpperBound()),
      join(outer.getMixedStep(), inner.getMixedStep()), ValueRange(),
      std::nullopt);
  auto dissolve = [&](scf::ForallOp loop, Operation *before,
                      ValueRange indices) {
    rewriter.eraseOp(loop.getTerminator());
    rewriter.inlineBlockBefore(loop.getBody(), before, indices);
    rewriter.eraseOp(loop);
  };
  ValueRange indices = merged.getBody()->getArguments();
  dissolve(inner, inner, indices.take_back(inner.getRank()));
  dissolve(outer, merged.getTerminator(), indices.take_front(outer.getRank()));
}

/// Returns true if `op` folds several inputs into a matrix, along one loop.
static bool isProduct(linalg::LinalgOp op) {
  using utils::IteratorType;
  return op.getNumDpsInputs() > 1 &&
         op.getIteratorTypesArray() ==
             SmallVector<IteratorType>{IteratorType::parallel,
                                       IteratorType::parallel,
                                       IteratorType::reduction};
}

static LogicalResult tileProduct(RewriterBase &rewriter, linalg::LinalgOp op) {
  if (!op->getParentOfType<scf::ForallOp>())
    return tile(rewriter, op, LoopType::ForallOp,
                {kProductRows, kProductColumns});

  // In a loop over experts, the row count differs between iterations, so only
  // the columns can join that loop.
  Operation *block = op;
  auto experts = dyn_cast<scf::ForallOp>(op->getParentOp());
  if (experts && onlyLocates(experts, op) &&
      ShapedType::isStatic(op.getStaticLoopRanges()[1])) {
    Type weight = getElementTypeOrSelf(op.getDpsInputs().back());
    bool decodes = weight.isIntOrFloat() && weight.getIntOrFloatBitWidth() == 8;
    FailureOr<scf::SCFTilingResult> columns =
        tile(rewriter, op, LoopType::ForallOp,
             {0, decodes ? kDecodedExpertColumns : kExpertColumns});
    if (failed(columns))
      return failure();
    block = columns->tiledOps.front();
    merge(rewriter, experts, cast<scf::ForallOp>(*columns->loops.front()));
  }
  return tile(rewriter, block, LoopType::ForOp, {kProductRows});
}

/// Deals out the rows of an op whose size depends on the token count.
static LogicalResult tileRows(RewriterBase &rewriter, linalg::LinalgOp op) {
  SmallVector<int64_t> ranges = op.getStaticLoopRanges();
  if (op->getParentOfType<scf::ForallOp>() || ranges.empty() ||
      ShapedType::isStatic(ranges.front()) ||
      op.getIteratorTypesArray().front() != utils::IteratorType::parallel)
    return success();
  int64_t rows = kElementsPerTask;
  for (int64_t range : llvm::drop_begin(ranges))
    rows /= std::max<int64_t>(range, 1);
  return tile(rewriter, op, LoopType::ForallOp, {std::max<int64_t>(rows, 1)});
}

namespace {
struct ConvertLinalgToTasks
    : moe::impl::ConvertLinalgToTasksBase<ConvertLinalgToTasks> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    // Upstream lowers a strided memref.copy to a library call.
    getOperation()->walk([&](memref::CopyOp copy) {
      rewriter.setInsertionPoint(copy);
      rewriter.replaceOpWithNewOp<linalg::CopyOp>(copy, copy.getSource(),
                                                  copy.getTarget());
    });

    SmallVector<linalg::LinalgOp> ops;
    getOperation()->walk([&](linalg::LinalgOp op) {
      if (moe::isTileable(op))
        ops.push_back(op);
    });
    for (linalg::LinalgOp op : ops) {
      if (failed(isProduct(op) ? tileProduct(rewriter, op)
                               : tileRows(rewriter, op)))
        return signalPassFailure();
    }
  }
};
} // namespace
