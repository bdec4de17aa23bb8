//===- TileWalk.cpp - Which block multiplies which tile -------------------===//

#include "TileWalk.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::moegpu;

std::string moegpu::getKernelName(MatmulOp op) {
  Schedule schedule = *op.getSchedule();
  return llvm::formatv(
      "{0}_k{1}_n{2}_{3}x{4}", op.getTiles() ? "expert_matmul" : "matmul",
      op.getDepth(), op.getColumns(), schedule.rows, schedule.getWeightRows());
}

TileWalk::TileWalk(KernelBuilder &b, MatmulOp op, TileQueue &queue)
    : subtileColumns(op.getSubtileColumns(*op.getSchedule())),
      tileColumns(op.getTileColumns(*op.getSchedule())), b(b), op(op),
      queue(queue), schedule(*op.getSchedule()),
      columnIndices(llvm::divideCeilSigned(
          op.getColumns(), tileColumns * schedule.getColumnTilesPerCluster())) {
}

Int TileWalk::countBlocks() {
  Int rows = b.rowCount(op.getOutput());
  int clusterRows = schedule.rows * schedule.getRowTilesPerCluster();
  // Only the device knows the tiles; at worst each expert has a ragged one.
  Int rowIndices = op.getTiles()
                       ? (rows / clusterRows + op.getNumExperts() + 1).min(rows)
                       : rows.ceilDiv(clusterRows);
  Int resident = b(MultiprocessorsOp::create(b)) * schedule.blocks;
  Int clusters = (resident / schedule.getCluster()).max(1);
  return clusters.min(rowIndices * columnIndices) * schedule.getCluster();
}

Int TileWalk::countRowTiles() {
  if (op.getTiles())
    return b(b.load(op.getTiles(), {b.i32(0), b.i32(0)}));
  return b.rowCount(op.getOutput()).toI32().ceilDiv(schedule.rows);
}

/// Returns the first and the number of the row indices in the raster group of
/// one. A raster group across two experts would share no weights between them,
/// and both would be read from memory again for the neighbouring raster groups.
std::pair<Int, Int> TileWalk::findRasterGroup(Int rowIndex, Int rowIndices) {
  if (schedule.rasterGroup == 1)
    return {rowIndex, b.i32(1)};
  Int own = rowIndex, length = rowIndices;
  if (op.getTiles()) {
    int tiles = schedule.getRowTilesPerCluster();
    Int place =
        b(b.load(op.getTiles(), {rowIndex * tiles + 1, b.i32(kTilePlace)}));
    own = place % kMaxSeries / tiles;
    length = (place / kMaxSeries + 1) / tiles;
  }
  Int height = length.ceilDiv(length.ceilDiv(schedule.rasterGroup));
  Int inGroup = own % height;
  return {rowIndex - inGroup, height.min(length - (own - inGroup))};
}

Tile TileWalk::locate(Int ordinal, Int index, Int rowIndices) {
  // Rows go fastest within a raster group, so that the tiles in flight share
  // both weights and rows.
  auto [top, height] = findRasterGroup(index / columnIndices, rowIndices);
  Int inGroup = index - top * columnIndices;
  auto inCluster = [&](Int index, int tiles) {
    return index * tiles + b.blockId() % tiles;
  };
  Int rowTile =
      inCluster(top + inGroup % height, schedule.getRowTilesPerCluster());
  Int column =
      inCluster(inGroup / height, schedule.getColumnTilesPerCluster()) *
      tileColumns;

  if (!op.getTiles()) {
    Int rows = b.rowCount(op.getOutput()).toI32();
    Int row = (rowTile * schedule.rows).min(rows);
    return {ordinal, b.i32(0), row, (rows - row).min(schedule.rows), column};
  }
  Value entry =
      b.loadVector(kTileWidth, op.getTiles(), {rowTile + 1, b.i32(0)});
  auto field = [&](TileField field) {
    return b(vector::ExtractOp::create(b, entry, field));
  };
  return {ordinal, field(kTileExpert), field(kTileRow), field(kTileCount),
          column};
}

Int TileWalk::getIndex(Int ordinal) {
  if (!op.getCounter())
    return getCluster() + ordinal * countClusters();
  return b(b.whenOr(
      ordinal != 0, [&] { return queue.receive(ordinal); }, getCluster()));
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

void TileWalk::follow(Body body) {
  walk(b.i32(0), 1, [&](Int ordinal) { return getIndex(ordinal); }, body);
}

void TileWalk::lead(bool hasSeveralThreads, Body body) {
  if (!op.getCounter())
    return follow(body);

  Int claims = b.blockId() % schedule.getCluster() == 0;
  if (hasSeveralThreads)
    claims = claims & (b.threadId() == 0);
  auto claim = [&]() -> Value {
    return memref::AtomicRMWOp::create(
        b, arith::AtomicRMWKind::addi, b.i32(1), op.getTiles(),
        ValueRange{b.index(0), b.index(*op.getCounter())});
  };
  Int end = walk(
      b.i32(0), 1, [&](Int ordinal) { return getIndex(ordinal); },
      [&](const Tile &tile) {
        // Claiming a tile ahead hides the latency behind this one's loads.
        Int claimed = b(b.whenOr(claims, claim, b.i32(0)));
        body(tile);
        b.when(claims, [&] {
          queue.announce(tile.ordinal + 1, claimed + countClusters());
        });
      });
  // Only one of two ping-pong consumers has seen that no tile is left.
  if (schedule.pingPong)
    b.when(claims, [&] { queue.announce(end + 1, b.i32(-1)); });
}

void TileWalk::consume(Int consumer, Body body) {
  bool pingPong = schedule.pingPong;
  walk(
      pingPong ? consumer : b.i32(0), pingPong ? schedule.consumers : 1,
      [&](Int ordinal) { return b.broadcast(getIndex(ordinal)); }, body);
}
