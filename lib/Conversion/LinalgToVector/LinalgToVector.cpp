//===- LinalgToVector.cpp - Vectorises linalg ops on buffers --------------===//

#include "../Tileable.h"
#include "DotProducts.h"
#include "ProductBody.h"
#include "mlir/Dialect/AMX/AMXDialect.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/TileUsingInterface.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Dialect/Vector/Transforms/VectorRewritePatterns.h"
#include "mlir/Dialect/X86Vector/X86VectorDialect.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "moe/Conversion/Passes.h"

namespace mlir::moe {
#define GEN_PASS_DEF_CONVERTLINALGTOVECTOR
#include "moe/Conversion/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

/// Tiles `op` to `lanes` elements of its last loop, and vectorises the tile. An
/// op that upstream declines stays in linalg, and is no less right.
static void vectorizeByLanes(RewriterBase &rewriter, TilingInterface op,
                             int64_t lanes) {
  SmallVector<OpFoldResult> sizes(op.getLoopIteratorTypes().size(),
                                  rewriter.getIndexAttr(1));
  sizes.back() = rewriter.getIndexAttr(lanes);
  rewriter.setInsertionPoint(op);
  FailureOr<scf::SCFTilingResult> tiled = scf::tileUsingSCF(
      rewriter, op, scf::SCFTilingOptions().setTileSizes(sizes));
  if (failed(tiled))
    return;
  rewriter.eraseOp(op);
  Operation *tile = tiled->tiledOps.front();
  rewriter.setInsertionPoint(tile);
  if (succeeded(linalg::vectorize(rewriter, tile)))
    rewriter.eraseOp(tile);
}

static void vectorizeElementwise(RewriterBase &rewriter, linalg::LinalgOp op,
                                 int64_t lanes) {
  if (op.getNumLoops() == 0 || !linalg::isElementwise(op) ||
      op.hasIndexSemantics())
    return;
  int64_t width = op.getStaticLoopRanges().back();
  if (ShapedType::isDynamic(width) || width == 0)
    return;

  // A narrower vector takes the last columns: AVX2 has no 16-bit masked loads.
  auto whole = cast<TilingInterface>(*op);
  int64_t tail = width % lanes;
  if (tail == 0 || tail == width)
    return vectorizeByLanes(rewriter, whole, std::min(width, lanes));
  rewriter.setInsertionPoint(op);
  auto [head, rest] = linalg::splitOp(rewriter, whole, op.getNumLoops() - 1,
                                      rewriter.getIndexAttr(width - tail));
  vectorizeByLanes(rewriter, head, lanes);
  vectorizeByLanes(rewriter, rest, tail);
}

namespace {
struct ConvertLinalgToVector
    : moe::impl::ConvertLinalgToVectorBase<ConvertLinalgToVector> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<linalg::LinalgOp> ops;
    getOperation()->walk([&](linalg::LinalgOp op) {
      if (isTileable(op))
        ops.push_back(op);
    });
    IRRewriter rewriter(&getContext());
    for (linalg::LinalgOp op : ops)
      if (failed(rewriteAsDotProducts(
              rewriter, op, {avx512, avx512 && bf16Dot, avx512 && amx})))
        vectorizeElementwise(rewriter, op, avx512 ? kAVX512Lanes : kAVX2Lanes);

    // A tile is one row high, so its vectors can be flat.
    RewritePatternSet patterns(&getContext());
    vector::populateVectorTransferPermutationMapLoweringPatterns(patterns);
    vector::populateCastAwayVectorLeadingOneDimPatterns(patterns);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace
