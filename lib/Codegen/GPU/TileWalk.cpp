//===- TileWalk.cpp - Which block multiplies which tile -------------------===//

#include "TileWalk.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "moe/Dialect/MoeGPU/IR/SharedLayout.h"

using namespace mlir;
using namespace mlir::moegpu;

TileWalk::TileWalk(KernelBuilder &b, MatmulOp op)
    : slabColumns(getSlabColumns(op, op.getScheduleAttr())),
      tileColumns(getTileColumns(op, op.getScheduleAttr())), b(b), op(op),
      schedule(op.getScheduleAttr()),
      columnIndices(llvm::divideCeilSigned(
          op.getColumns(), tileColumns * schedule.getColumnTilesPerCluster())) {
}

Int TileWalk::countBlocks() {
  Int rows = b.rowCount(op.getOutput());
  int clusterRows = schedule.getRows() * schedule.getRowTilesPerCluster();
  // Only the device knows the tiles; at worst each expert has a ragged one.
  Int rowIndices = op.getTiles()
                       ? (rows / clusterRows + op.getNumExperts() + 1).min(rows)
                       : rows.ceilDiv(clusterRows);
  Int resident = b(MultiprocessorsOp::create(b)) * schedule.getBlocks();
  Int clusters = (resident / schedule.getCluster()).max(1);
  return clusters.min(rowIndices * columnIndices) * schedule.getCluster();
}

Int TileWalk::countRowTiles() {
  if (op.getTiles())
    return b(b.load(op.getTiles(), {b.i32(0), b.i32(0)}));
  return b.rowCount(op.getOutput()).toI32().ceilDiv(schedule.getRows());
}

/// Returns the first and the number of the row indices in the band of one.
/// A band across two experts would share no weights between them, and both
/// would be read from memory again for the neighbouring bands.
std::pair<Int, Int> TileWalk::findBand(Int rowIndex, Int rowIndices) {
  if (schedule.getBand() == 1)
    return {rowIndex, b.i32(1)};
  Int own = rowIndex, length = rowIndices;
  if (op.getTiles()) {
    int tiles = schedule.getRowTilesPerCluster();
    Int place =
        b(b.load(op.getTiles(), {rowIndex * tiles + 1, b.i32(kTilePlace)}));
    own = place % kMaxSeries / tiles;
    length = (place / kMaxSeries + 1) / tiles;
  }
  Int height = length.ceilDiv(length.ceilDiv(schedule.getBand()));
  Int inBand = own % height;
  return {rowIndex - inBand, height.min(length - (own - inBand))};
}

Tile TileWalk::locate(Int ordinal, Int index, Int rowIndices) {
  // Rows go fastest within a band, so that the tiles in flight share both
  // weights and rows.
  auto [top, height] = findBand(index / columnIndices, rowIndices);
  Int inBand = index - top * columnIndices;
  auto inCluster = [&](Int index, int tiles) {
    return index * tiles + b.blockId() % tiles;
  };
  Int rowTile =
      inCluster(top + inBand % height, schedule.getRowTilesPerCluster());
  Int column = inCluster(inBand / height, schedule.getColumnTilesPerCluster()) *
               tileColumns;

  if (!op.getTiles()) {
    Int rows = b.rowCount(op.getOutput()).toI32();
    Int row = (rowTile * schedule.getRows()).min(rows);
    return {ordinal, b.i32(0), row, (rows - row).min(schedule.getRows()),
            column};
  }
  Value entry =
      b.loadVector(kTileWidth, op.getTiles(), {rowTile + 1, b.i32(0)});
  auto field = [&](TileField field) {
    return b(vector::ExtractOp::create(b, entry, field));
  };
  return {ordinal, field(kTileExpert), field(kTileRow), field(kTileCount),
          column};
}

Int TileWalk::getIndex(Value ring, Int ordinal) {
  if (!op.getCounter())
    return getCluster() + ordinal * countClusters();
  return b(b.whenOr(
      ordinal != 0, [&] { return NextTileOp::create(b, ring, ordinal); },
      getCluster()));
}

/// Visits every `stride`-th of the block's tiles, from its `first` on. Returns
/// the first ordinal that has no tile.
Int TileWalk::walk(Int first, int stride, function_ref<Int(Int)> indexOf,
                   Body body) {
  Int rowIndices = countRowTiles().ceilDiv(schedule.getRowTilesPerCluster());
  Int end = rowIndices * columnIndices;
  auto loop = scf::WhileOp::create(
      b, TypeRange{b.getI32Type(), b.getI32Type()}, Value(first),
      [&](OpBuilder &, Location, ValueRange ordinal) {
        Int index = indexOf(b(ordinal[0]));
        scf::ConditionOp::create(b, index < end, ValueRange{ordinal[0], index});
      },
      [&](OpBuilder &, Location, ValueRange state) {
        body(locate(b(state[0]), b(state[1]), rowIndices));
        scf::YieldOp::create(b, Value(b(state[0]) + stride));
      });
  return b(loop.getResult(0));
}

void TileWalk::follow(Value ring, Body body) {
  walk(b.i32(0), 1, [&](Int ordinal) { return getIndex(ring, ordinal); }, body);
}

void TileWalk::lead(Value ring, Body body) {
  if (!op.getCounter())
    return follow(ring, body);

  Int claims = b.blockId() % schedule.getCluster() == 0;
  if (op.getSources())
    claims = claims & (b.threadId() == 0);
  auto claim = [&]() -> Value {
    return memref::AtomicRMWOp::create(
        b, arith::AtomicRMWKind::addi, b.i32(1), op.getTiles(),
        ValueRange{b.index(0), b.index(*op.getCounter())});
  };
  Int end = walk(
      b.i32(0), 1, [&](Int ordinal) { return getIndex(ring, ordinal); },
      [&](const Tile &tile) {
        // Claiming a tile ahead hides the latency behind this one's loads.
        Int claimed = b(b.whenOr(claims, claim, b.i32(0)));
        body(tile);
        b.when(claims, [&] {
          AnnounceTileOp::create(b, ring, tile.ordinal + 1,
                                 claimed + countClusters());
        });
      });
  // Only one of two alternating consumers has seen that no tile is left.
  if (schedule.getAlternate())
    b.when(claims,
           [&] { AnnounceTileOp::create(b, ring, end + 1, b.i32(-1)); });
}

void TileWalk::consume(Value ring, Int consumer, Body body) {
  bool alternate = schedule.getAlternate();
  walk(
      alternate ? consumer : b.i32(0), alternate ? schedule.getConsumers() : 1,
      [&](Int ordinal) { return b.broadcast(getIndex(ring, ordinal)); }, body);
}
