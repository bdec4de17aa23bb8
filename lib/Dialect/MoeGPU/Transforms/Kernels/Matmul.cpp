//===- Matmul.cpp - The dense and grouped matmul kernel -------------------===//
//
// The kernel is persistent: each block works through every n-th tile. Loaders
// and consumers walk the same tiles on their own, and meet only at the ring.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "moe/Dialect/MoeGPU/IR/SharedLayout.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::moegpu;

namespace {
struct Tile {
  /// How many tiles the block has had before this one.
  Int ordinal;
  Int expert;
  Int row;
  Int count;
  /// The first column of the result.
  Int column;
};

class MatmulKernel {
public:
  MatmulKernel(KernelBuilder &b, MatmulOp op);
  void build();

private:
  // On the host.
  Int countBlocks();
  Value mapWeights();
  Value mapRows();

  // On the device.
  void forEachTile(Int first, int stride,
                   function_ref<void(const Tile &)> body);
  void forEachStage(const Tile &tile, function_ref<void(Int, Int)> body);
  void loadWeights(const Tile &tile, Int position, Int k);
  void emitGatherer();
  void emitWeightLoader();
  void emitRowLoader();
  void emitConsumer(Int consumer);
  Value multiply(const Tile &tile, Int slab, int rows);
  Value multiplyRagged(const Tile &tile, Int slab);

  KernelBuilder &b;
  MatmulOp op;
  ScheduleAttr schedule;
  RingType ringType;
  int64_t experts, depth, width;
  /// The result columns of a slab, and of a tile.
  int slabColumns, tileColumns;
  /// The tiles that a cluster's blocks take side by side count as one.
  int64_t columnTiles;
  int64_t stagesPerTile;
  Value weightMap, rowMap, ring;
};
} // namespace

MatmulKernel::MatmulKernel(KernelBuilder &b, MatmulOp op)
    : b(b), op(op), schedule(op.getScheduleAttr()),
      ringType(getRingType(op, schedule)),
      experts(op.getTiles() ? op.getWeights().getType().getDimSize(0) : 1),
      depth(moe::getWidth(op.getInput())), width(moe::getWidth(op.getOutput())),
      slabColumns(schedule.getSlab() / (op.getGating() ? 2 : 1)),
      tileColumns(slabColumns * schedule.getSlabsPerTile()),
      columnTiles(
          llvm::divideCeilSigned(width, tileColumns * schedule.getCluster())),
      stagesPerTile(llvm::divideCeilSigned(depth, schedule.getDepth())) {}

//===----------------------------------------------------------------------===//
// The host's part
//===----------------------------------------------------------------------===//

Int MatmulKernel::countBlocks() {
  Int rows = b.rowCount(op.getOutput());
  // Only the device knows the tiles; at worst each expert has a ragged one.
  Int rowTiles = op.getTiles() ? (rows / schedule.getRows() + experts).min(rows)
                               : rows.ceilDiv(schedule.getRows());
  Int resident = b(MultiprocessorsOp::create(b)) * schedule.getBlocks();
  Int clusters = (resident / schedule.getCluster()).max(1);
  return clusters.min(rowTiles * columnTiles) * schedule.getCluster();
}

Value MatmulKernel::mapWeights() {
  using Sizes = SmallVector<int64_t>;
  int64_t rows = schedule.getWeightRows();
  if (!op.getGating())
    return TensorMapOp::create(b, op.getWeights(), Sizes{experts, width, depth},
                               Sizes{width * depth, depth, 1},
                               Sizes{1, rows, kLineElements});

  // The copy itself alternates between a fragment of gate rows and one of up
  // rows, so the weights need no repacking.
  bool stacked = op.getGating() == moe::Gating::Stacked;
  int64_t nextRow = stacked ? depth : 2 * depth;
  int64_t gateToUp = stacked ? width * depth : depth;
  return TensorMapOp::create(
      b, op.getWeights(),
      Sizes{experts, width / kFragmentSize, 2, kFragmentSize, depth},
      Sizes{2 * width * depth, kFragmentSize * nextRow, gateToUp, nextRow, 1},
      Sizes{1, tileColumns / kFragmentSize, 2, kFragmentSize, kLineElements});
}

Value MatmulKernel::mapRows() {
  using Sizes = SmallVector<int64_t>;
  return TensorMapOp::create(
      b, op.getInput(), Sizes{ShapedType::kDynamic, depth}, Sizes{depth, 1},
      Sizes{schedule.getStep(), kLineElements});
}

//===----------------------------------------------------------------------===//
// Walking the tiles
//===----------------------------------------------------------------------===//

/// Visits every `stride`-th tile of this block, from its `first` on.
void MatmulKernel::forEachTile(Int first, int stride,
                               function_ref<void(const Tile &)> body) {
  Int zero = b.i32(0);
  Int rows = b.rowCount(op.getOutput()).toI32();
  Int rowTiles = op.getTiles() ? b(b.load(op.getTiles(), {zero, zero}))
                               : rows.ceilDiv(schedule.getRows());
  Int cluster = b.blockId() / schedule.getCluster();
  Int clusters = b.numBlocks() / schedule.getCluster();
  Int rank = b.blockId() % schedule.getCluster();

  auto visit = [&](Int index, Int ordinal) {
    // Rows go fastest within a band, so that the tiles in flight share both
    // weights and rows.
    int64_t bandTiles = schedule.getBand() * columnTiles;
    Int top = index / bandTiles * schedule.getBand();
    Int height = (rowTiles - top).min(schedule.getBand());
    Int inBand = index % bandTiles;
    Int rowTile = top + inBand % height;
    Int column = (inBand / height * schedule.getCluster() + rank) * tileColumns;

    if (!op.getTiles()) {
      Int row = rowTile * schedule.getRows();
      return body(
          {ordinal, zero, row, (rows - row).min(schedule.getRows()), column});
    }
    Value entry = b.loadVector(kTileWidth, op.getTiles(), {rowTile + 1, zero});
    auto field = [&](TileField field) {
      return b(vector::ExtractOp::create(b, entry, field));
    };
    body({ordinal, field(kTileExpert), field(kTileRow), field(kTileCount),
          column});
  };
  b.fold(cluster + first * clusters, rowTiles * columnTiles, clusters * stride,
         {first}, [&](Int index, ValueRange ordinal) {
           visit(index, b(ordinal[0]));
           return KernelBuilder::Values{b(ordinal[0]) + stride};
         });
}

/// Acquires each stage of `tile`, and passes its position and its start in K.
void MatmulKernel::forEachStage(const Tile &tile,
                                function_ref<void(Int, Int)> body) {
  Int start = tile.ordinal * stagesPerTile;
  b.forEach(b.i32(0), stagesPerTile, 1, [&](Int stage) {
    Int position = start + stage;
    AcquireOp::create(b, ring, position);
    body(position, stage * schedule.getDepth());
  });
}

//===----------------------------------------------------------------------===//
// Loaders
//===----------------------------------------------------------------------===//

void MatmulKernel::loadWeights(const Tile &tile, Int position, Int k) {
  SmallVector<Value> coordinates{tile.expert, tile.column, k};
  if (op.getGating())
    coordinates = {tile.expert, tile.column / kFragmentSize, b.i32(0), b.i32(0),
                   k};
  LoadWeightsOp::create(b, ring, position, weightMap, coordinates);
}

void MatmulKernel::emitGatherer() {
  AwaitInputsOp::create(b);
  auto type =
      VectorType::get(schedule.getRows() / kRowsPerGather, b.getI32Type());
  forEachTile(b.i32(0), 1, [&](const Tile &tile) {
    Value rows =
        LookupRowsOp::create(b, type, op.getSources(), tile.row, tile.count);
    forEachStage(tile, [&](Int position, Int k) {
      loadWeights(tile, position, k);
      GatherRowsOp::create(b, ring, position, op.getInput(), rows, k);
    });
  });
}

void MatmulKernel::emitWeightLoader() {
  if (!op.getEarly())
    AwaitInputsOp::create(b);
  forEachTile(b.i32(0), 1, [&](const Tile &tile) {
    forEachStage(tile,
                 [&](Int position, Int k) { loadWeights(tile, position, k); });
  });
}

void MatmulKernel::emitRowLoader() {
  AwaitInputsOp::create(b);
  forEachTile(b.i32(0), 1, [&](const Tile &tile) {
    forEachStage(tile, [&](Int position, Int k) {
      LoadRowsOp::create(b, ring, position, rowMap, tile.row, k, tile.count);
    });
  });
}

//===----------------------------------------------------------------------===//
// Consumers
//===----------------------------------------------------------------------===//

/// Sums a slab times the first `rows` rows of `tile` over all of K.
Value MatmulKernel::multiply(const Tile &tile, Int slab, int rows) {
  auto type = b.getType<AccumulatorType>(schedule.getSlab(), rows);
  Int start = tile.ordinal * stagesPerTile;
  Value zero = ZeroOp::create(b, type);
  Value sums =
      b.fold(b.i32(0), stagesPerTile, 1, zero, [&](Int stage, ValueRange acc) {
         Int position = start + stage;
         AwaitOp::create(b, ring, position);
         Value next = MmaOp::create(b, ring, position, slab, acc[0]);
         // One mma stays in flight, so it is the stage before that is free.
         MmaThrottleOp::create(b);
         b.when(stage != 0, [&] { ReleaseOp::create(b, ring, position - 1); });
         return KernelBuilder::Values{next};
       }).front();
  if (schedule.getAlternate())
    PassTurnOp::create(b, ring, tile.ordinal);
  sums = MmaWaitOp::create(b, sums);
  ReleaseOp::create(b, ring, start + (stagesPerTile - 1));
  return sums;
}

/// An mma's shape is part of the instruction, so there is a loop for each.
Value MatmulKernel::multiplyRagged(const Tile &tile, Int slab) {
  int shapes = schedule.getRows() / schedule.getStep();
  if (shapes == 1)
    return multiply(tile, slab, schedule.getRows());

  auto type =
      b.getType<AccumulatorType>(schedule.getSlab(), schedule.getRows());
  auto choice = scf::IndexSwitchOp::create(
      b, type, tile.count.ceilDiv(schedule.getStep()).toIndex(),
      llvm::to_vector(llvm::seq<int64_t>(1, shapes)), shapes - 1);
  OpBuilder::InsertionGuard guard(b);
  for (auto [index, region] : llvm::enumerate(choice.getCaseRegions())) {
    b.createBlock(&region);
    Value sums = multiply(tile, slab, (index + 1) * schedule.getStep());
    scf::YieldOp::create(b, WidenOp::create(b, type, sums).getResult());
  }
  b.createBlock(&choice.getDefaultRegion());
  scf::YieldOp::create(b, multiply(tile, slab, schedule.getRows()));
  return choice.getResult(0);
}

void MatmulKernel::emitConsumer(Int consumer) {
  // An early consumer still stores nothing before the awaited rows arrive.
  if (!op.getEarly())
    AwaitInputsOp::create(b);
  bool alternate = schedule.getAlternate();
  Int first = alternate ? consumer : b.i32(0);
  Int slab = alternate ? b.i32(0) : consumer;
  int stride = alternate ? schedule.getConsumers() : 1;
  forEachTile(first, stride, [&](const Tile &tile) {
    if (alternate)
      TakeTurnOp::create(b, ring, tile.ordinal);
    Value sums = multiplyRagged(tile, slab);
    auto store = StoreOp::create(b, ring, sums, op.getOutput(), tile.row,
                                 tile.column + slab * slabColumns, tile.count);
    IRMapping mapping;
    op.getBody().cloneInto(&store.getBody(), mapping);
  });
}

//===----------------------------------------------------------------------===//
// The whole
//===----------------------------------------------------------------------===//

void MatmulKernel::build() {
  bool gathers = ringType.getGathers();
  SmallVector<Value> maps{weightMap = mapWeights()};
  if (!gathers)
    maps.push_back(rowMap = mapRows());

  std::string name = llvm::formatv(
      "{0}_k{1}_n{2}_{3}x{4}", op.getTiles() ? "expert_matmul" : "matmul",
      depth, width, schedule.getRows(), schedule.getWeightRows());
  Launch launch{name, countBlocks(), schedule.getThreads(),
                SharedLayout(ringType).totalBytes};
  emitLaunch(b, launch, [&] {
    ring = RingOp::create(b, ringType, maps);
    auto roles = RolesOp::create(b, ring, /*loadersCount=*/gathers ? 1 : 2);
    OpBuilder::InsertionGuard guard(b);
    b.createBlock(&roles.getLoaders()[0]);
    if (gathers) {
      emitGatherer();
    } else {
      // The weights have a loader of their own, which can run ahead.
      emitWeightLoader();
      b.createBlock(&roles.getLoaders()[1]);
      emitRowLoader();
    }
    Block *consumer =
        b.createBlock(&roles.getConsumer(), {}, b.getI32Type(), b.getLoc());
    emitConsumer(b(consumer->getArgument(0)));
  });
}

void moegpu::buildKernel(KernelBuilder &b, MatmulOp op) {
  MatmulKernel(b, op).build();
}
