//===- Loads.cpp - Filling a stage ----------------------------------------===//
//
// Rows past a tile's count keep whatever the stage held, or another expert's
// values. That is harmless: they only reach sums that are never stored.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::moegpu;

namespace {
/// A box of a tensor, to be copied into shared memory.
struct BoxCopy {
  Value map;
  /// Outermost first.
  SmallVector<Value> coordinates;
  Value destination;
  Value barrier;
  Value multicastMask = nullptr;
  Value cachePolicy = nullptr;
};
} // namespace

/// The L2 policy that `createpolicy.fractional.L2::evict_first` gives.
constexpr int64_t kEvictFirst = 0x12F0000000000000;

constexpr int kVectorsPerLine = kLineBytes / kVectorBytes;

static void copyBox(TileBuilder &b, const BoxCopy &copy) {
  Value destination = LLVM::AddrSpaceCastOp::create(
      b, b.pointerType(NVVM::NVVMMemorySpace::SharedCluster), copy.destination);
  NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
      b, destination, copy.map,
      llvm::to_vector(llvm::reverse(copy.coordinates)), copy.barrier,
      /*im2colOffsets=*/ValueRange(), copy.multicastMask, copy.cachePolicy,
      NVVM::TMALoadMode::TILE, /*isCTAOnly=*/false,
      /*group=*/nullptr, /*predicate=*/Value());
}

static void expectBytes(TileBuilder &b, Value barrier, Int bytes) {
  NVVM::MBarrierArriveExpectTxOp::create(b, Type(), barrier, bytes,
                                         NVVM::MemScopeKind::CTA,
                                         /*relaxed=*/false, Value());
}

static Replacement lowerLoadWeights(TileBuilder &b, LoadWeightsOp op,
                                    Operands<LoadWeightsOp> operands) {
  Ring ring = getRing(b, op, operands);
  Int position = b(operands.getPosition().front());
  auto issue = [&] {
    BoxCopy copy;
    copy.map = operands.getMap().front();
    for (ValueRange coordinate : operands.getCoordinates())
      copy.coordinates.push_back(coordinate.front());
    copy.barrier = ring.fullBarrier(position);
    if (ring.schedule.getStreaming())
      copy.cachePolicy = b.constant(b.getI64Type(), kEvictFirst);

    Int half = b.i32(0);
    if (ring.schedule.getPaired()) {
      half = b.clusterRank() * (ring.layout.weightPanelBytes / 2);
      copy.multicastMask = b.constant(b.getI16Type(), 0b11);
    }

    expectBytes(b, copy.barrier, b.i32(ring.layout.rowsOffset));
    for (int panel = 0; panel < ring.layout.panels; ++panel) {
      copy.destination = b.offset(ring.weightPanel(position, panel), half);
      copyBox(b, copy);
      copy.coordinates.back() = b(copy.coordinates.back()) + kLineElements;
    }
  };
  if (ring.type.getGathers())
    b.when(b.threadId() == 0, issue);
  else
    issue();
  return {};
}

static Replacement lowerLoadRows(TileBuilder &b, LoadRowsOp op,
                                 Operands<LoadRowsOp> operands) {
  Ring ring = getRing(b, op, operands);
  Int position = b(operands.getPosition().front());
  int step = ring.schedule.getStep(),
      cluster = ring.schedule.getColumnTilesPerCluster();
  Int rows = b(operands.getCount().front()).ceilDiv(step) * step;

  BoxCopy copy;
  copy.map = operands.getMap().front();
  copy.barrier = ring.fullBarrier(position);
  expectBytes(b, copy.barrier, rows * ring.layout.panels * kLineBytes);

  // A box is one step of rows. A cluster's blocks take turns to copy for all.
  Int first = b.i32(0);
  if (cluster > 1) {
    first = b.clusterRank() * step;
    copy.multicastMask = b.constant(b.getI16Type(), (1 << cluster) - 1);
  }
  b.forEach(first, rows, int64_t{cluster} * step, [&](Int row) {
    Int k = b(operands.getK().front());
    for (int panel = 0; panel < ring.layout.panels; ++panel) {
      copy.coordinates = {b(operands.getRow().front()) + row, k};
      copy.destination =
          b.offset(ring.rowPanel(position, panel), row * kLineBytes);
      copyBox(b, copy);
      k = k + kLineElements;
    }
  });
  return {};
}

/// Returns the tile row of which this thread copies a piece in the n-th pass.
static Int getGatheredRow(TileBuilder &b, int64_t pass) {
  return b.threadId() / kVectorsPerLine + pass * kRowsPerGather;
}

/// Gives each pass's source row, or -1 past the tile's count.
static Replacement lowerLookupRows(TileBuilder &b, LookupRowsOp op,
                                   Operands<LookupRowsOp> operands) {
  SmallVector<Value> sources;
  for (int64_t pass = 0; pass < op.getType().getNumElements(); ++pass) {
    Int row = getGatheredRow(b, pass);
    sources.push_back(b.whenOr(
        row < b(operands.getCount().front()),
        [&] {
          return b.load(operands.getSources().front(),
                        b(operands.getRow().front()) + row);
        },
        b.i32(-1)));
  }
  return {vector::FromElementsOp::create(b, op.getType(), sources)};
}

static Replacement lowerGatherRows(TileBuilder &b, GatherRowsOp op,
                                   Operands<GatherRowsOp> operands) {
  Ring ring = getRing(b, op, operands);
  Int position = b(operands.getPosition().front());
  int64_t width = moe::getWidth(op.getInput());
  auto [input, pitch] = b.addressMatrix(operands.getInput().front());

  // The swizzle permutes a line's vectors by the row's low bits, which are the
  // same in every pass.
  Int vector = b.threadId() % kVectorsPerLine;
  Int swizzled = vector ^ (getGatheredRow(b, 0) % kVectorsPerLine);

  for (int panel = 0; panel < ring.layout.panels; ++panel) {
    Int column = b(operands.getK().front()) + vector * kVectorElements +
                 int64_t{panel} * kLineElements;
    // Past the end of K, zeros must meet the weights' zeros: 0 * NaN is NaN.
    Value bytes;
    if (width % ring.schedule.getDepth() != 0) {
      bytes = (column < width).select(b.i32(kVectorBytes), 0);
      column = column.min(width - kVectorElements);
    }
    Value from = b.offset(input, column * kElementBytes);
    Value to =
        b.offset(ring.rowPanel(position, panel), swizzled * kVectorBytes);
    for (int64_t pass = 0; pass < op.getRows().getType().getNumElements();
         ++pass) {
      Int source =
          b(vector::ExtractOp::create(b, operands.getRows().front(), pass));
      Value skipped = source.toI64() * pitch;
      b.when(source != -1, [&] {
        NVVM::CpAsyncOp::create(
            b, b.offset(to, getGatheredRow(b, pass) * kLineBytes),
            b.offset(from, b(skipped)), kVectorBytes,
            NVVM::LoadCacheModifierKind::CG, bytes);
      });
    }
  }
  NVVM::CpAsyncMBarrierArriveOp::create(b, ring.fullBarrier(position),
                                        /*noinc=*/true);
  return {};
}

void moegpu::populateLoadPatterns(RewritePatternSet &patterns,
                                  const TypeConverter &converter) {
  addLowering(patterns, converter, lowerLoadWeights);
  addLowering(patterns, converter, lowerLoadRows);
  addLowering(patterns, converter, lowerLookupRows);
  addLowering(patterns, converter, lowerGatherRows);
}
