//===- Weights.cpp - How a matmul kernel reaches its weights --------------===//

#include "Weights.h"

#include "moe/Codegen/Common/MatmulOperands.h"
#include "moe/Dialect/Hopper/IR/SharedLayout.h"
#include "moe/Dialect/Hopper/Utils/Fragments.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;
using Values = KernelBuilder::Values;

Weights::Weights(KernelBuilder &b, MatmulOp op)
    : b(b), op(op), schedule(*op.getSchedule()),
      pipeline(getPipelineType(op, schedule)) {
  if (!op.getExpanded())
    routed = map(op.getWeights(), op.getScales());
  if (!op.getExtension().empty())
    extension = map(op.getExtension().back(), /*scales=*/nullptr);
  if (op.getSharedWeights())
    shared = map(op.getSharedWeights(), op.getSharedScales());
}

//===----------------------------------------------------------------------===//
// Copying
//===----------------------------------------------------------------------===//

/// Describes a buffer that has a row for each weight row.
Value Weights::map(Value buffer, int lineBytes) {
  using Sizes = SmallVector<int64_t>;
  auto type = cast<MemRefType>(buffer.getType());
  int64_t experts = type.getRank() == 3 ? type.getDimSize(0) : 1;
  int64_t height = type.getShape().end()[-2], width = type.getShape().back();
  int64_t line = lineBytes * 8 / type.getElementTypeBitWidth();
  int64_t rows = op.getTransposed() ? kLineElements
                                    : schedule.getWeightRows() /
                                          schedule.getRowTilesPerCluster();
  if (!op.getGating())
    return TensorMapOp::create(b, buffer, Sizes{experts, height, width},
                               Sizes{height * width, width, 1},
                               Sizes{1, rows, line});

  // The copy itself alternates between a fragment of gate rows and one of up
  // rows, so the weights need no repacking.
  bool stacked = op.getGating() == moe::Gating::Stacked;
  int64_t nextRow = stacked ? width : 2 * width;
  int64_t gateToUp = stacked ? height / 2 * width : width;
  return TensorMapOp::create(
      b, buffer,
      Sizes{experts, height / 2 / kFragmentSize, 2, kFragmentSize, width},
      Sizes{height * width, kFragmentSize * nextRow, gateToUp, nextRow, 1},
      Sizes{1, rows / 2 / kFragmentSize, 2, kFragmentSize, line});
}

Weights::Maps Weights::map(Value values, Value scales) {
  return {map(values, SharedLayout(pipeline).weightLineBytes),
          pipeline.isPacked() && !pipeline.copiesScales()
              ? map(scales, kVectorBytes)
              : Value()};
}

Values Weights::getMaps() const {
  Values maps{routed.values, routed.scales, shared.values, shared.scales,
              extension.values};
  llvm::erase(maps, Value());
  return maps;
}

/// Tells `body` whether the tile's expert is the shared one, and its index.
void Weights::forOwner(const Tile &tile, function_ref<void(bool, Int)> body) {
  if (!op.getSharedWeights())
    return body(false, tile.expert);
  b.when(
      tile.expert < op.getNumExperts(), [&] { body(false, tile.expert); },
      [&] { body(true, b.i32(0)); });
}

Values Weights::getCoordinates(Int expert, Int column, Int k) {
  if (op.getGating())
    return {expert, column / kFragmentSize, b.i32(0), b.i32(0), k};
  return {expert, column, k};
}

void Weights::load(const Tile &tile, Value stages, Int position, Int k,
                   bool isExtension) {
  Int column = tile.column;
  if (schedule.multicastsWeights)
    column = column + b.blockId() % 2 * (op.getTileColumns(schedule) / 2);
  forOwner(tile, [&](bool isShared, Int expert) {
    const Maps &maps = isExtension ? extension : isShared ? shared : routed;
    LoadWeightsOp::create(b, stages, position, maps.values, maps.scales,
                          getCoordinates(expert, column, k));
  });
}

void Weights::prefetch(Int expert, int64_t bytes, Int part, Int parts) {
  // Memory serves rows best in long pieces, so lanes take neighbouring boxes.
  constexpr int64_t kPieceBytes = 512;
  int64_t lineBytes = SharedLayout(pipeline).weightLineBytes;
  int64_t line = lineBytes / (pipeline.getFormat() ? 1 : kElementBytes);
  int64_t boxes = kPieceBytes / lineBytes;
  int64_t width = moe::getWidth(op.getWeights());
  int64_t tileColumns = op.getTileColumns(schedule);
  int64_t piecesPerTile = llvm::divideCeilSigned(width, boxes * line);
  int64_t pieces = std::min(
      llvm::divideCeilSigned(bytes, kPieceBytes * schedule.getWeightRows()),
      llvm::divideCeilSigned(op.getColumns(), tileColumns) * piecesPerTile);
  b.forEach(part, pieces, parts, [&](Int piece) {
    Int column = piece / piecesPerTile * tileColumns;
    Int k = (piece % piecesPerTile * boxes + b.laneId()) * line;
    b.when((b.laneId() < boxes) & (k < width), [&] {
      PrefetchWeightsOp::create(b, routed.values,
                                getCoordinates(expert, column, k));
    });
  });
}

//===----------------------------------------------------------------------===//
// Values for each weight row
//===----------------------------------------------------------------------===//

Int Weights::findScaleRow(const Tile &tile, Int column, Int n) {
  // The shared expert's scales lie apart.
  Int expert =
      op.getSharedWeights() ? tile.expert % op.getNumExperts() : tile.expert;
  return expert * op.getWeightRows() + findWeightRow(op, column, n);
}

void Weights::loadOddScales(const Tile &tile, Value stages, Int position, Int k,
                            ValueRange rows) {
  forOwner(tile, [&](bool isShared, Int) {
    LoadOddScalesOp::create(b, stages, position,
                            isShared ? op.getSharedScales() : op.getScales(),
                            rows, k);
  });
}

Values Weights::loadOwnRows(Value vectors, Value ofShared, const Tile &tile,
                            Int column) {
  if (!vectors)
    return {};
  auto sums = b.getType<AccumulatorType>(schedule.subtileN, schedule.rows,
                                         /*inFlight=*/false);
  Values values;
  for (int row = 0; row < sums.getWeightRowsPerThread(); ++row) {
    Int own = findWeightRow(
        op, column, getStripColumn(b, row, /*gated=*/false) + b.laneId() / 4);
    values.push_back(
        loadOfWeightRow(b, op, vectors, ofShared, tile.expert, own));
  }
  return values;
}

Weights::RowValues Weights::loadRowValues(const Tile &tile, Int column) {
  Value channels = op.getExpanded() ? nullptr : op.getChannelScales();
  return {loadOwnRows(channels, op.getSharedChannelScales(), tile, column),
          loadOwnRows(op.getBias(), /*ofShared=*/nullptr, tile, column)};
}

void Weights::loadScales(const Tile &tile, Value stages, Int position, Int k,
                         int threads) {
  moe::FormatAttr format = op.getFormatAttr();
  ArrayRef<int64_t> shape = op.getScales().getType().getShape().take_back(2);
  int count = pipeline.getSubtileScales(),
      slots = count * schedule.getSubtiles();
  auto loadFrom = [&](Value scales, Int expert, Int slot) {
    // A scale that rows share is the first gate row's or the first up row's.
    Int n = count == schedule.subtileN ? slot
                                       : slot / count * schedule.subtileN +
                                             slot % count * kFragmentSize;
    Int row = expert * shape[0] +
              findWeightRow(op, tile.column, n) / format.getBlockRows();
    for (int group = 0; group < pipeline.getGroupsPerStage(); ++group) {
      Int column =
          (k + int64_t{group} * pipeline.getGroup()) / format.getBlockColumns();
      LoadWeightScaleOp::create(b, stages, position, scales,
                                row.toI64() * shape[1] +
                                    column.min(shape[1] - 1).toI64(),
                                slot, group);
    }
  };
  // The loader's first thread is busy with the weights.
  b.forEach(b.i32(threads - 1) - b.threadId() % threads, slots, threads,
            [&](Int slot) {
              forOwner(tile, [&](bool isShared, Int expert) {
                loadFrom(isShared ? op.getSharedScales() : op.getScales(),
                         expert, slot);
              });
            });
}
