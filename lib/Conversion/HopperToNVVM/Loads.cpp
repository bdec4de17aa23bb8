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

/// Copies transposed weights, as a square for each 64 of K and of N.
static void copySquares(TileBuilder &b, Ring &ring, BoxCopy copy, Int position,
                        Int skipped) {
  Int k = b(copy.coordinates.pop_back_val());
  Int column = b(copy.coordinates.pop_back_val());
  Value expert = copy.coordinates.front();
  int rows =
      ring.schedule.getWeightRows() / ring.schedule.getRowTilesPerCluster();
  for (int panel = 0; panel < ring.layout.weightPanels; ++panel) {
    for (int64_t row = 0; row < rows; row += kLineElements) {
      copy.coordinates = {expert, k + int64_t{panel} * kLineElements,
                          column + row};
      copy.destination = b.offset(ring.weightPanel(position, panel),
                                  (skipped + row) * kLineBytes);
      copyBox(b, copy);
    }
  }
}

static void issueWeights(TileBuilder &b, LoadWeightsOp op,
                         Operands<LoadWeightsOp> operands) {
  Ring ring = getRing(b, op, operands);
  Int position = b(operands.getPosition().front());
  BoxCopy copy;
  copy.map = operands.getMap().front();
  for (ValueRange coordinate : operands.getCoordinates())
    copy.coordinates.push_back(coordinate.front());
  copy.barrier = ring.fullBarrier(position);
  if (ring.schedule.getStreaming())
    copy.cachePolicy = b.constant(b.getI64Type(), kEvictFirst);

  // The weight rows that the pair's other block copies, if they come first.
  Int skipped = b.i32(0);
  if (ring.schedule.getPaired()) {
    skipped = b.clusterRank() * (ring.schedule.getWeightRows() / 2);
    copy.multicastMask = b.constant(b.getI16Type(), 0b11);
  }

  bool isPacked = ring.type.isPacked();
  expectBytes(b, copy.barrier,
              b.i32(ring.layout.rowsOffset +
                    (op.getScales() ? ring.layout.scaleBytes : 0)));
  if (ring.type.getTransposed())
    return copySquares(b, ring, copy, position, skipped);

  Int k = b(copy.coordinates.back());
  for (int panel = 0; panel < ring.layout.weightPanels; ++panel) {
    copy.coordinates.back() =
        isPacked ? k / 2 : k + int64_t{panel} * ring.type.getLineElements();
    copy.destination = b.offset(ring.weightPanel(position, panel),
                                skipped * ring.layout.weightLineBytes);
    copyBox(b, copy);
  }
  if (!op.getScales())
    return;

  // TMA moves whole vectors, and the next stages come back for their sectors.
  copy.map = operands.getScales().front();
  copy.coordinates.back() = (ring.getWeightScaleByte(k) & -kVectorBytes) /
                            ring.type.getWeightScaleBytes();
  copy.destination = b.offset(ring.scales(position), skipped * kVectorBytes);
  copy.cachePolicy = nullptr;
  copyBox(b, copy);
}

static Replacement lowerLoadWeights(TileBuilder &b, LoadWeightsOp op,
                                    Operands<LoadWeightsOp> operands) {
  if (op.getRing().getType().getGathers())
    b.when(b.threadId() == 0, [&] { issueWeights(b, op, operands); });
  else
    issueWeights(b, op, operands);
  return {};
}

static Replacement lowerPrefetchWeights(TileBuilder &b, PrefetchWeightsOp op,
                                        Operands<PrefetchWeightsOp> operands) {
  NVVM::CpAsyncBulkTensorPrefetchOp::create(
      b, operands.getMap().front(),
      llvm::to_vector_of<Value>(llvm::reverse(op.getCoordinates())),
      /*im2colOffsets=*/ValueRange(), NVVM::TMALoadMode::TILE,
      /*l2CacheHint=*/Value());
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
  expectBytes(b, copy.barrier, rows * ring.layout.rowPanels * kLineBytes);

  // A box is one step of rows. A cluster's blocks take turns to copy for all.
  Int first = b.i32(0);
  if (cluster > 1) {
    first = b.clusterRank() * step;
    copy.multicastMask = b.constant(b.getI16Type(), (1 << cluster) - 1);
  }
  b.forEach(first, rows, int64_t{cluster} * step, [&](Int row) {
    Int k = b(operands.getK().front());
    for (int panel = 0; panel < ring.layout.rowPanels; ++panel) {
      copy.coordinates = {b(operands.getRow().front()) + row, k};
      copy.destination =
          b.offset(ring.rowPanel(position, panel), row * kLineBytes);
      copyBox(b, copy);
      k = k + ring.type.getLineElements();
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
  int elementBytes = ring.type.getElementBytes();
  int64_t rowBytes = op.getWidth() * elementBytes;
  auto [input, pitch] = b.addressMatrix(operands.getInput().front());

  // The swizzle permutes a line's vectors by the row's low bits, which are the
  // same in every pass.
  Int vector = b.threadId() % kVectorsPerLine;
  Int swizzled = vector ^ (getGatheredRow(b, 0) % kVectorsPerLine);

  for (int panel = 0; panel < ring.layout.rowPanels; ++panel) {
    Int byte = b(operands.getK().front()) * elementBytes +
               vector * kVectorBytes + int64_t{panel} * kLineBytes;
    // Past the end of K, zeros must meet the weights' zeros: 0 * NaN is NaN.
    Value bytes;
    if (op.getWidth() % ring.schedule.getDepth() != 0) {
      bytes = (byte < rowBytes).select(b.i32(kVectorBytes), 0);
      byte = byte.min(rowBytes - kVectorBytes);
    }
    Value from = b.offset(input, byte);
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

static void copyScale(TileBuilder &b, Value to, Value from) {
  NVVM::CpAsyncOp::create(b, to, from, kScaleBytes,
                          NVVM::LoadCacheModifierKind::CA, /*cpSize=*/Value());
}

static Replacement lowerLoadRowScales(TileBuilder &b, LoadRowScalesOp op,
                                      Operands<LoadRowScalesOp> operands) {
  Ring ring = getRing(b, op, operands);
  Int position = b(operands.getPosition().front());
  auto [input, pitch] = b.addressMatrix(operands.getInput().front());
  int threads = ring.type.getGathers() ? kWarpgroupSize : kWarpSize;
  int64_t width = op.getWidth(), size = ring.type.getGroup();

  for (int64_t group = 0; group < ring.type.getGroupsPerStage(); ++group) {
    // Past the end of K the sums are zero, so any finite scale will do.
    Int index =
        (b(operands.getK().front()) / size + group).min(width / size - 1);
    Value from = b.offset(input, index * kScaleBytes + width);
    Int slot = Ring::getRowScaleIndex(b.threadId() % threads);
    for (ValueRange row : operands.getRows()) {
      Value to = ring.scale(position, group, slot);
      Value address = b.offset(from, b(row.front()).toI64() * pitch);
      b.when(b(row.front()) != -1, [&] { copyScale(b, to, address); });
      slot = slot + threads;
    }
  }
  if (!ring.type.getGathers())
    NVVM::CpAsyncMBarrierArriveOp::create(b, ring.fullBarrier(position),
                                          /*noinc=*/true);
  return {};
}

static Replacement lowerLoadWeightScale(TileBuilder &b, LoadWeightScaleOp op,
                                        Operands<LoadWeightScaleOp> operands) {
  Ring ring = getRing(b, op, operands);
  Value scales = b.addressMatrix(operands.getScales().front()).first;
  copyScale(b,
            ring.scale(b(operands.getPosition().front()), op.getGroup(),
                       b(operands.getSlot().front()) + ring.schedule.getRows()),
            b.offset(scales, b(operands.getIndex().front()) * kScaleBytes));
  return {};
}

static Replacement lowerLoadOddScales(TileBuilder &b, LoadOddScalesOp op,
                                      Operands<LoadOddScalesOp> operands) {
  Ring ring = getRing(b, op, operands);
  Int position = b(operands.getPosition().front());
  Value scales = b.addressMatrix(operands.getScales().front()).first;
  int rowBytes = ring.type.getOddScaleBytes();
  int threads = ring.type.getGathers() ? kWarpgroupSize : kWarpSize;
  Int byte = ring.getWeightScaleByte(b(operands.getK().front()));
  Int slot = b.threadId() % threads;
  for (ValueRange row : operands.getRows()) {
    b.when(slot < ring.schedule.getWeightRows(), [&] {
      Int skew = ring.getScaleSkew(b(row.front()), byte);
      Value from = b.offset(scales, b(row.front()).toI64() * rowBytes +
                                        byte.toI64() - skew.toI64());
      Value to = b.offset(ring.scales(position), slot * ring.layout.scalePitch);
      // Past the end of K, zeros must meet the weights' zeros.
      Int left = skew + rowBytes - byte;
      for (int word = 0; word < ring.type.getOddScaleWords(); ++word) {
        int64_t start = int64_t{word} * kWordBytes;
        Int bytes = (left.max(start) - start).min(kWordBytes);
        NVVM::CpAsyncOp::create(
            b, b.offset(to, start),
            b.offset(from, (bytes != 0).select(b.i32(start), 0)), kWordBytes,
            NVVM::LoadCacheModifierKind::CA, bytes);
      }
    });
    slot = slot + threads;
  }
  if (!ring.type.getGathers())
    NVVM::CpAsyncMBarrierArriveOp::create(b, ring.fullBarrier(position),
                                          /*noinc=*/true);
  return {};
}

void moegpu::populateLoadPatterns(RewritePatternSet &patterns,
                                  const TypeConverter &converter) {
  addLowering(patterns, converter, lowerLoadWeights);
  addLowering(patterns, converter, lowerPrefetchWeights);
  addLowering(patterns, converter, lowerLoadRows);
  addLowering(patterns, converter, lowerLookupRows);
  addLowering(patterns, converter, lowerGatherRows);
  addLowering(patterns, converter, lowerLoadOddScales);
  addLowering(patterns, converter, lowerLoadRowScales);
  addLowering(patterns, converter, lowerLoadWeightScale);
}
