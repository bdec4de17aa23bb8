//===- Matmul.cpp - The dense and grouped matmul kernel -------------------===//
//
// The kernel is persistent. Loaders and consumers each walk the block's tiles,
// and meet only at the ring.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"
#include "TileWalk.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "moe/Dialect/MoeGPU/IR/SharedLayout.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::moegpu;

namespace {
class MatmulKernel {
public:
  MatmulKernel(KernelBuilder &b, MatmulOp op);
  void build();

private:
  // On the host.
  Value mapWeights();
  Value mapRows();

  // On the device.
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
  TileWalk tiles;
  int64_t experts, depth, width;
  int64_t stagesPerTile;
  Value weightMap, rowMap, ring;
};
} // namespace

MatmulKernel::MatmulKernel(KernelBuilder &b, MatmulOp op)
    : b(b), op(op), schedule(op.getScheduleAttr()),
      ringType(getRingType(op, schedule)), tiles(b, op),
      experts(op.getTiles() ? op.getWeights().getType().getDimSize(0) : 1),
      depth(moe::getWidth(op.getInput())), width(moe::getWidth(op.getOutput())),
      stagesPerTile(llvm::divideCeilSigned(depth, schedule.getDepth())) {}

//===----------------------------------------------------------------------===//
// The host's part
//===----------------------------------------------------------------------===//

Value MatmulKernel::mapWeights() {
  using Sizes = SmallVector<int64_t>;
  int64_t rows = schedule.getWeightRows() / schedule.getRowTilesPerCluster();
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
      Sizes{1, rows / 2 / kFragmentSize, 2, kFragmentSize, kLineElements});
}

Value MatmulKernel::mapRows() {
  using Sizes = SmallVector<int64_t>;
  return TensorMapOp::create(
      b, op.getInput(), Sizes{ShapedType::kDynamic, depth}, Sizes{depth, 1},
      Sizes{schedule.getStep(), kLineElements});
}

//===----------------------------------------------------------------------===//
// Loaders
//===----------------------------------------------------------------------===//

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

void MatmulKernel::loadWeights(const Tile &tile, Int position, Int k) {
  Int column = tile.column;
  if (schedule.getPaired())
    column = column + b.blockId() % 2 * (tiles.tileColumns / 2);
  SmallVector<Value> coordinates{tile.expert, column, k};
  if (op.getGating())
    coordinates = {tile.expert, column / kFragmentSize, b.i32(0), b.i32(0), k};
  LoadWeightsOp::create(b, ring, position, weightMap, coordinates);
}

void MatmulKernel::emitGatherer() {
  AwaitInputsOp::create(b);
  auto type =
      VectorType::get(schedule.getRows() / kRowsPerGather, b.getI32Type());
  tiles.lead(ring, [&](const Tile &tile) {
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
  tiles.lead(ring, [&](const Tile &tile) {
    forEachStage(tile,
                 [&](Int position, Int k) { loadWeights(tile, position, k); });
  });
}

void MatmulKernel::emitRowLoader() {
  AwaitInputsOp::create(b);
  tiles.follow(ring, [&](const Tile &tile) {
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
  // Without a loop round them, ptxas serialises the mmas. So hide a count of 1.
  Int stages = b.i32(stagesPerTile);
  if (stagesPerTile == 1)
    stages = b.broadcast(stages);
  Value sums =
      b.fold(b.i32(0), stages, 1, zero, [&](Int stage, ValueRange acc) {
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
  // A tile that is at most half full waits for its weights anyway, so fewer
  // shapes do there, and compile sooner.
  int rows = schedule.getRows(), step = schedule.getStep();
  SmallVector<int> shapes;
  for (int shape = step; shape < rows; shape += step)
    if (2 * shape > rows || shape % (2 * step) == 0)
      shapes.push_back(shape);
  if (shapes.empty())
    return multiply(tile, slab, rows);

  Int tooSmall = b.i32(0);
  for (int shape : shapes)
    tooSmall = tooSmall + (tile.count > shape).toI32();
  auto type = b.getType<AccumulatorType>(schedule.getSlab(), rows);
  auto choice = scf::IndexSwitchOp::create(
      b, type, tooSmall.toIndex(),
      llvm::to_vector(llvm::seq<int64_t>(shapes.size())), shapes.size());
  OpBuilder::InsertionGuard guard(b);
  for (auto [shape, region] : llvm::zip(shapes, choice.getCaseRegions())) {
    b.createBlock(&region);
    Value sums = multiply(tile, slab, shape);
    scf::YieldOp::create(b, WidenOp::create(b, type, sums).getResult());
  }
  b.createBlock(&choice.getDefaultRegion());
  scf::YieldOp::create(b, multiply(tile, slab, rows));
  return choice.getResult(0);
}

void MatmulKernel::emitConsumer(Int consumer) {
  // An early consumer still stores nothing before the awaited rows arrive.
  if (!op.getEarly())
    AwaitInputsOp::create(b);
  bool alternate = schedule.getAlternate();
  Int slab = alternate ? b.i32(0) : consumer;
  tiles.consume(ring, consumer, [&](const Tile &tile) {
    if (alternate)
      TakeTurnOp::create(b, ring, tile.ordinal);
    Value sums = multiplyRagged(tile, slab);
    auto store =
        StoreOp::create(b, ring, sums, op.getOutput(), tile.row,
                        tile.column + slab * tiles.slabColumns, tile.count);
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
  Launch launch{name, tiles.countBlocks(), schedule.getThreads(),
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
