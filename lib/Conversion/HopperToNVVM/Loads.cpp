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
using namespace mlir::moegpu::hopper;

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
static void copySquares(TileBuilder &b, Pipeline &pipeline, BoxCopy copy,
                        Int position, Int skipped) {
  Int k = b(copy.coordinates.pop_back_val());
  Int column = b(copy.coordinates.pop_back_val());
  Value expert = copy.coordinates.front();
  int rows = pipeline.schedule.getWeightRows() /
             pipeline.schedule.getRowTilesPerCluster();
  for (int panel = 0; panel < pipeline.layout.weightPanels; ++panel) {
    for (int64_t row = 0; row < rows; row += kLineElements) {
      copy.coordinates = {expert, k + int64_t{panel} * kLineElements,
                          column + row};
      copy.destination = b.offset(pipeline.weightPanel(position, panel),
                                  (skipped + row) * kLineBytes);
      copyBox(b, copy);
    }
  }
}

static void issueWeights(TileBuilder &b, LoadWeightsOp op,
                         Operands<LoadWeightsOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Int position = b(operands.getPosition().front());
  BoxCopy copy;
  copy.map = operands.getMap().front();
  for (ValueRange coordinate : operands.getCoordinates())
    copy.coordinates.push_back(coordinate.front());
  copy.barrier = pipeline.fullBarrier(position);
  if (pipeline.schedule.streaming)
    copy.cachePolicy = b.constant(b.getI64Type(), kEvictFirst);

  // The weight rows that the pair's other block copies, if they come first.
  Int skipped = b.i32(0);
  if (pipeline.schedule.multicastsWeights) {
    skipped = b.clusterRank() * (pipeline.schedule.getWeightRows() / 2);
    copy.multicastMask = b.constant(b.getI16Type(), 0b11);
  }

  // Decoded weights were read through the generic proxy, and TMA overwrites
  // them through the asynchronous one. One fence here spares each reader its
  // own.
  if (pipeline.type.decodes())
    NVVM::FenceProxyOp::create(
        b, NVVM::ProxyKind::async_shared,
        b.getAttr<NVVM::SharedSpaceAttr>(pipeline.schedule.multicastsWeights
                                             ? NVVM::SharedSpace::shared_cluster
                                             : NVVM::SharedSpace::shared_cta));
  expectBytes(b, copy.barrier,
              b.i32(pipeline.layout.rowsOffset +
                    (op.getScales() ? pipeline.layout.scaleBytes : 0)));
  if (pipeline.type.getTransposed())
    return copySquares(b, pipeline, copy, position, skipped);

  Int k = b(copy.coordinates.back());
  for (int panel = 0; panel < pipeline.layout.weightPanels; ++panel) {
    copy.coordinates.back() = k / pipeline.type.getPacking() +
                              int64_t{panel} * pipeline.type.getLineElements();
    copy.destination = b.offset(pipeline.weightPanel(position, panel),
                                skipped * pipeline.layout.weightLineBytes);
    copyBox(b, copy);
  }
  if (!op.getScales())
    return;

  // TMA moves whole vectors, and the next stages come back for their sectors.
  copy.map = operands.getScales().front();
  Type scale =
      pipeline.type.getFormat().getScaleType(pipeline.type.getElement());
  copy.coordinates.back() = (pipeline.getWeightScaleByte(k) & -kVectorBytes) /
                            (scale.getIntOrFloatBitWidth() / 8);
  copy.destination =
      b.offset(pipeline.scales(position), skipped * kVectorBytes);
  copy.cachePolicy = nullptr;
  copyBox(b, copy);
}

static Replacement lowerLoadWeights(TileBuilder &b, LoadWeightsOp op,
                                    Operands<LoadWeightsOp> operands) {
  if (op.getPipeline().getType().getGathers())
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
  Pipeline pipeline = getPipeline(b, op, operands);
  Int position = b(operands.getPosition().front());
  int step = pipeline.schedule.step,
      cluster = pipeline.schedule.getColumnTilesPerCluster();
  Int rows = b(operands.getCount().front()).ceilDiv(step) * step;

  BoxCopy copy;
  copy.map = operands.getMap().front();
  copy.barrier = pipeline.fullBarrier(position);
  expectBytes(b, copy.barrier, rows * pipeline.layout.rowPanels * kLineBytes);

  // A box is one step of rows. A cluster's blocks take turns to copy for all.
  Int first = b.i32(0);
  if (cluster > 1) {
    first = b.clusterRank() * step;
    copy.multicastMask = b.constant(b.getI16Type(), (1 << cluster) - 1);
  }
  b.forEach(first, rows, int64_t{cluster} * step, [&](Int row) {
    Int k = b(operands.getK().front());
    for (int panel = 0; panel < pipeline.layout.rowPanels; ++panel) {
      copy.coordinates = {b(operands.getRow().front()) + row, k};
      copy.destination =
          b.offset(pipeline.rowPanel(position, panel), row * kLineBytes);
      copyBox(b, copy);
      k = k + pipeline.type.getLineElements();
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
          Int own = b(operands.getRow().front()) + row;
          return op.getSources() ? b.load(operands.getSources().front(), own)
                                 : Value(own);
        },
        b.i32(-1)));
  }
  return {vector::FromElementsOp::create(b, op.getType(), sources)};
}

static Replacement lowerGatherRows(TileBuilder &b, GatherRowsOp op,
                                   Operands<GatherRowsOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Int position = b(operands.getPosition().front());
  int elementBytes = pipeline.type.getElementBytes();
  int64_t rowBytes = op.getWidth() * elementBytes;
  auto [input, pitch] = b.addressMatrix(operands.getInput().front());

  // The swizzle permutes a line's vectors by the row's low bits, which are the
  // same in every pass.
  Int vector = b.threadId() % kVectorsPerLine;
  Int swizzled = vector ^ (getGatheredRow(b, 0) % kVectorsPerLine);

  for (int panel = 0; panel < pipeline.layout.rowPanels; ++panel) {
    Int byte = b(operands.getK().front()) * elementBytes +
               vector * kVectorBytes + int64_t{panel} * kLineBytes;
    // Past the end of K, zeros must meet the weights' zeros: 0 * NaN is NaN.
    Value bytes;
    if (op.getWidth() % pipeline.schedule.depth != 0) {
      bytes = (byte < rowBytes).select(b.i32(kVectorBytes), 0);
      byte = byte.min(rowBytes - kVectorBytes);
    }
    Value from = b.offset(input, byte);
    Value to =
        b.offset(pipeline.rowPanel(position, panel), swizzled * kVectorBytes);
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
  NVVM::CpAsyncMBarrierArriveOp::create(b, pipeline.fullBarrier(position),
                                        /*noinc=*/true);
  return {};
}

/// Returns the place of a vector among squares of transposed values.
static Int findInSquares(Int line, Int column) {
  Int vector = (column / kVectorElements ^ line) % kVectorsPerLine;
  return (column / kLineElements * kLineElements + line) * kLineBytes +
         vector * kVectorBytes;
}

static Replacement lowerWriteWeights(TileBuilder &b, WriteWeightsOp op,
                                     Operands<WriteWeightsOp> operands) {
  Value panel = getPipeline(b, op, operands)
                    .weightPanel(b(operands.getPosition().front()), 0);
  LLVM::StoreOp::create(
      b, operands.getWords().front(),
      b.offset(panel, findInSquares(b(operands.getLine().front()),
                                    b(operands.getColumn().front()))),
      kVectorBytes);
  return {};
}

namespace {
/// One operand of an outer product's stage.
struct Lines {
  Value panel;
  int columns;
  Value matrix, rows;
  Int firstColumn;
  ValueRange map;
};
} // namespace

/// Sums run over the lines, so those past the last row must be zeros in both
/// operands. Columns past the last only reach sums that are never stored.
static void gatherLines(TileBuilder &b, const Lines &lines) {
  auto [start, pitch] = b.addressMatrix(lines.matrix);
  int64_t width = moe::getWidth(lines.matrix);
  Int own = b.threadId() % kVectorsPerLine * kVectorElements;
  Value to = b.offset(lines.panel, findInSquares(getGatheredRow(b, 0), own));
  Int column = lines.firstColumn + own;
  for (int64_t pass = 0; pass < kLineElements / kRowsPerGather; ++pass) {
    Int row = b(vector::ExtractOp::create(b, lines.rows, pass));
    Int bytes = (row != -1).select(b.i32(kVectorBytes), 0);
    Value from = b.offset(b.offset(start, column * kElementBytes),
                          (row != -1).select(row, 0).toI64() * pitch);
    for (int64_t left = 0; left < lines.columns; left += kLineElements) {
      auto copy = [&] {
        NVVM::CpAsyncOp::create(
            b, b.offset(to, (left + pass * kRowsPerGather) * kLineBytes),
            b.offset(from, left * kElementBytes), kVectorBytes,
            NVVM::LoadCacheModifierKind::CG, bytes);
      };
      if (width % lines.columns == 0)
        copy();
      else
        b.when(column + left < width, copy);
    }
  }
}

static void copyLines(TileBuilder &b, const Lines &lines, Int row,
                      Value barrier) {
  for (int64_t left = 0; left < lines.columns; left += kLineElements)
    copyBox(b, {lines.map.front(),
                {row, lines.firstColumn + left},
                b.offset(lines.panel, left * kLineBytes),
                barrier});
}

static Replacement lowerGatherLines(TileBuilder &b, GatherLinesOp op,
                                    Operands<GatherLinesOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  const Schedule &schedule = pipeline.schedule;
  Int position = b(operands.getPosition().front());
  Int row = b(operands.getRow().front());
  Value barrier = pipeline.fullBarrier(position);
  const Lines sides[] = {
      {pipeline.rowPanel(position, 0), schedule.rows, operands.getLhs().front(),
       operands.getLhsRows().front(), b(operands.getLhsColumn().front()),
       operands.getLhsMap()},
      {pipeline.weightPanel(position, 0), schedule.getWeightRows(),
       operands.getRhs().front(), operands.getRhsRows().front(),
       b(operands.getRhsColumn().front()), operands.getRhsMap()}};

  int bytes = 0;
  for (const Lines &lines : sides)
    bytes += lines.map.empty() ? 0 : lines.columns * kLineBytes;
  b.when(b.threadId() == 0, [&] {
    expectBytes(b, barrier, (row != -1).select(b.i32(bytes), 0));
    for (const Lines &lines : sides)
      if (!lines.map.empty())
        b.when(row != -1, [&] { copyLines(b, lines, row, barrier); });
  });
  for (const Lines &lines : sides) {
    if (lines.map.empty())
      gatherLines(b, lines);
    else
      b.when(row == -1, [&] { gatherLines(b, lines); });
  }
  NVVM::CpAsyncMBarrierArriveOp::create(b, barrier, /*noinc=*/true);
  return {};
}

static void copyScale(TileBuilder &b, Value to, Value from) {
  NVVM::CpAsyncOp::create(b, to, from, kScaleBytes,
                          NVVM::LoadCacheModifierKind::CA, /*cpSize=*/Value());
}

/// A copy costs the same whatever its size, so these serve several stages.
static void copyRowScaleVectors(TileBuilder &b, LoadRowScalesOp op,
                                Operands<LoadRowScalesOp> operands,
                                int threads) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Int position = b(operands.getPosition().front()),
      k = b(operands.getK().front());
  b.when(
      k / pipeline.schedule.depth % pipeline.layout.rowScaleStages == 0, [&] {
        auto [input, pitch] = b.addressMatrix(operands.getInput().front());
        Value scales = b.offset(
            input, k / pipeline.type.getGroup() * kScaleBytes + op.getWidth());
        Int inTile = b.threadId() % threads;
        for (ValueRange row : operands.getRows()) {
          Value to = pipeline.rowScales(position, k, inTile);
          Value from = b.offset(scales, b(row.front()).toI64() * pitch);
          b.when(b(row.front()) != -1, [&] {
            for (int byte = 0; byte < pipeline.layout.rowScalePitch;
                 byte += kVectorBytes)
              NVVM::CpAsyncOp::create(b, b.offset(to, byte),
                                      b.offset(from, byte), kVectorBytes,
                                      NVVM::LoadCacheModifierKind::CG,
                                      /*cpSize=*/Value());
          });
          inTile = inTile + threads;
        }
      });
}

static void copyRowScales(TileBuilder &b, LoadRowScalesOp op,
                          Operands<LoadRowScalesOp> operands, int threads) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Int position = b(operands.getPosition().front());
  auto [input, pitch] = b.addressMatrix(operands.getInput().front());
  int64_t width = op.getWidth(), size = pipeline.type.getGroup();

  for (int64_t group = 0; group < pipeline.type.getGroupsPerStage(); ++group) {
    // Past the end of K the sums are zero, so any finite scale will do.
    Int index =
        (b(operands.getK().front()) / size + group).min(width / size - 1);
    Value from = b.offset(input, index * kScaleBytes + width);
    Int slot = Pipeline::getRowScaleIndex(b.threadId() % threads);
    for (ValueRange row : operands.getRows()) {
      Value to = pipeline.scale(position, group, slot);
      Value address = b.offset(from, b(row.front()).toI64() * pitch);
      b.when(b(row.front()) != -1, [&] { copyScale(b, to, address); });
      slot = slot + threads;
    }
  }
}

static Replacement lowerLoadRowScales(TileBuilder &b, LoadRowScalesOp op,
                                      Operands<LoadRowScalesOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  bool gathers = pipeline.type.getGathers();
  auto *copy =
      pipeline.schedule.unswapped ? copyRowScaleVectors : copyRowScales;
  copy(b, op, operands, gathers ? kWarpgroupSize : kWarpSize);
  if (!gathers)
    NVVM::CpAsyncMBarrierArriveOp::create(
        b, pipeline.fullBarrier(b(operands.getPosition().front())),
        /*noinc=*/true);
  return {};
}

static Replacement lowerLoadWeightScale(TileBuilder &b, LoadWeightScaleOp op,
                                        Operands<LoadWeightScaleOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Value scales = b.addressMatrix(operands.getScales().front()).first;
  copyScale(
      b,
      pipeline.scale(b(operands.getPosition().front()), op.getGroup(),
                     b(operands.getSlot().front()) + pipeline.schedule.rows),
      b.offset(scales, b(operands.getIndex().front()) * kScaleBytes));
  return {};
}

static Replacement lowerLoadOddScales(TileBuilder &b, LoadOddScalesOp op,
                                      Operands<LoadOddScalesOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Int position = b(operands.getPosition().front());
  Value scales = b.addressMatrix(operands.getScales().front()).first;
  int rowBytes = pipeline.type.getOddScaleBytes();
  int threads = pipeline.type.getGathers() ? kWarpgroupSize : kWarpSize;
  Int byte = pipeline.getWeightScaleByte(b(operands.getK().front()));
  Int slot = b.threadId() % threads;
  for (ValueRange row : operands.getRows()) {
    b.when(slot < pipeline.schedule.getWeightRows(), [&] {
      Int skew = pipeline.getScaleSkew(b(row.front()), byte);
      Value from = b.offset(scales, b(row.front()).toI64() * rowBytes +
                                        byte.toI64() - skew.toI64());
      Value to = b.offset(pipeline.scales(position),
                          slot * pipeline.layout.scalePitch);
      // Past the end of K, zeros must meet the weights' zeros.
      Int left = skew + rowBytes - byte;
      for (int word = 0; word < pipeline.type.getOddScaleWords(); ++word) {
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
  if (!pipeline.type.getGathers())
    NVVM::CpAsyncMBarrierArriveOp::create(b, pipeline.fullBarrier(position),
                                          /*noinc=*/true);
  return {};
}

void hopper::populateLoadPatterns(RewritePatternSet &patterns,
                                  const TypeConverter &converter) {
  addLowering(patterns, converter, lowerLoadWeights);
  addLowering(patterns, converter, lowerPrefetchWeights);
  addLowering(patterns, converter, lowerLoadRows);
  addLowering(patterns, converter, lowerLookupRows);
  addLowering(patterns, converter, lowerGatherRows);
  addLowering(patterns, converter, lowerGatherLines);
  addLowering(patterns, converter, lowerWriteWeights);
  addLowering(patterns, converter, lowerLoadOddScales);
  addLowering(patterns, converter, lowerLoadRowScales);
  addLowering(patterns, converter, lowerLoadWeightScale);
}
