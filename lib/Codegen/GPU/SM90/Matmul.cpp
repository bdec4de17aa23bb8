//===- Matmul.cpp - The dense and grouped matmul kernel -------------------===//
//
// The kernel is persistent. Loaders and consumers each walk the block's tiles,
// and meet only at the ring.
//
//===----------------------------------------------------------------------===//

#include "../Kernels.h"
#include "../TileWalk.h"
#include "Forecast.h"
#include "Weights.h"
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
  void forEachStage(const Tile &tile, function_ref<void(Int, Int)> body);
  SmallVector<Value> findScaledRows(const Tile &tile, int threads);
  void loadScales(const Tile &tile, ValueRange rows, Int position, Int k,
                  int threads);
  void emitGatherer();
  void emitWeightLoader();
  void emitRowLoader();
  void emitScaleLoader();

  SmallVector<Value> findOwnScaleRows(const Tile &tile, Int slab);
  Value multiplyStage(const Tile &tile, Int slab, Int stage, Value sums);
  Value multiply(const Tile &tile, Int slab, int rows);
  Value multiplyRagged(const Tile &tile, Int slab);
  void skip(const Tile &tile);
  void multiplyAndStore(const Tile &tile, Int slab);
  void emitConsumer(Int consumer);

  KernelBuilder &b;
  MatmulOp op;
  ScheduleAttr schedule;
  RingType ringType;
  TileWalk tiles;
  Weights weights;
  int64_t depth, stagesPerTile;
  Value rowMap, ring;
};
} // namespace

MatmulKernel::MatmulKernel(KernelBuilder &b, MatmulOp op)
    : b(b), op(op), schedule(op.getScheduleAttr()),
      ringType(getRingType(op, schedule)), tiles(b, op), weights(b, op),
      depth(op.getDepth()),
      stagesPerTile(llvm::divideCeilSigned(depth, schedule.getDepth())) {}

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

/// Returns the rows whose scales this thread copies, as one of `threads`: the
/// input's for `e4m3`, and otherwise the weights'.
SmallVector<Value> MatmulKernel::findScaledRows(const Tile &tile, int threads) {
  SmallVector<Value> rows;
  if (ringType.isPacked()) {
    for (int first = 0; first < schedule.getWeightRows(); first += threads)
      rows.push_back(weights.findScaleRow(tile, tile.column,
                                          b.threadId() % threads + first));
    return rows;
  }
  for (int first = 0; first < schedule.getRows(); first += threads) {
    Int inTile = b.threadId() % threads + first;
    rows.push_back(b.whenOr(
        inTile < tile.count,
        [&] {
          Int row = tile.row + inTile;
          return op.getSources() ? b.load(op.getSources(), row) : Value(row);
        },
        b.i32(-1)));
  }
  return rows;
}

/// The rows' scales go last, as they may signal the stage's barrier.
void MatmulKernel::loadScales(const Tile &tile, ValueRange rows, Int position,
                              Int k, int threads) {
  if (ringType.isPacked())
    return weights.loadOddScales(tile, ring, position, k, rows);
  weights.loadScales(tile, ring, position, k, threads);
  LoadRowScalesOp::create(b, ring, position, op.getInput(), rows, k, depth);
}

void MatmulKernel::emitGatherer() {
  AwaitInputsOp::create(b);
  auto type =
      VectorType::get(schedule.getRows() / kRowsPerGather, b.getI32Type());
  tiles.lead(ring, [&](const Tile &tile) {
    Value rows =
        LookupRowsOp::create(b, type, op.getSources(), tile.row, tile.count);
    SmallVector<Value> scaledRows;
    if (ringType.copiesScales())
      scaledRows = findScaledRows(tile, kWarpgroupSize);
    forEachStage(tile, [&](Int position, Int k) {
      weights.load(tile, ring, position, k);
      if (ringType.copiesScales())
        loadScales(tile, scaledRows, position, k, kWarpgroupSize);
      GatherRowsOp::create(b, ring, position, op.getInput(), rows, k, depth);
    });
  });
}

void MatmulKernel::emitWeightLoader() {
  if (!op.getEarly())
    AwaitInputsOp::create(b);
  tiles.lead(ring, [&](const Tile &tile) {
    forEachStage(tile, [&](Int position, Int k) {
      weights.load(tile, ring, position, k);
    });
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

void MatmulKernel::emitScaleLoader() {
  AwaitInputsOp::create(b);
  tiles.follow(ring, [&](const Tile &tile) {
    SmallVector<Value> rows = findScaledRows(tile, kWarpSize);
    forEachStage(tile, [&](Int position, Int k) {
      loadScales(tile, rows, position, k, kWarpSize);
    });
  });
}

//===----------------------------------------------------------------------===//
// Consumers
//===----------------------------------------------------------------------===//

/// Returns the rows of odd scales, if any, for this thread's first two weight
/// rows.
SmallVector<Value> MatmulKernel::findOwnScaleRows(const Tile &tile, Int slab) {
  SmallVector<Value> rows;
  if (ringType.getOddScaleBytes() != 0)
    for (int row : {0, 1})
      rows.push_back(weights.findScaleRow(
          tile, tiles.getSlabColumn(tile, slab),
          b.getStripColumn(row, /*gated=*/false) + b.laneId() / 4));
  return rows;
}

Value MatmulKernel::multiplyStage(const Tile &tile, Int slab, Int stage,
                                  Value sums) {
  Int position = tile.ordinal * stagesPerTile + stage;
  AwaitOp::create(b, ring, position);

  if (!op.getFormat()) {
    sums = MmaOp::create(b, ring, position, slab, sums);
    // One mma stays in flight, so it is the stage before that is free.
    MmaThrottleOp::create(b);
    b.when(stage != 0, [&] { ReleaseOp::create(b, ring, position - 1); });
    return sums;
  }
  if (ringType.isScaled())
    sums = ScaledMmaOp::create(b, ring, position, slab, sums);
  else
    sums = PackedMmaOp::create(b, ring, position, slab,
                               stage * schedule.getDepth(), sums,
                               findOwnScaleRows(tile, slab));
  ReleaseOp::create(b, ring, position);
  return sums;
}

/// Sums a slab times the first `rows` rows of `tile` over all of K.
Value MatmulKernel::multiply(const Tile &tile, Int slab, int rows) {
  Value sums =
      ZeroOp::create(b, b.getType<AccumulatorType>(schedule.getSlab(), rows));
  // Without a loop round them, ptxas serialises the mmas. So hide a count of 1.
  Int stages = b.i32(stagesPerTile);
  if (stagesPerTile == 1)
    stages = b.broadcast(stages);
  sums = b.fold(b.i32(0), stages, 1, sums, [&](Int stage, ValueRange last) {
            return KernelBuilder::Values{
                multiplyStage(tile, slab, stage, last[0])};
          }).front();
  if (schedule.getAlternate())
    PassTurnOp::create(b, ring, tile.ordinal);
  if (op.getFormat())
    return sums;
  sums = MmaWaitOp::create(b, sums);
  ReleaseOp::create(b, ring, (tile.ordinal + 1) * stagesPerTile - 1);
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
  if (shapes.empty() || schedule.getUpright())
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

/// Lets the stages of `tile` pass.
void MatmulKernel::skip(const Tile &tile) {
  Int start = tile.ordinal * stagesPerTile;
  b.forEach(start, start + stagesPerTile, 1, [&](Int position) {
    AwaitOp::create(b, ring, position);
    ReleaseOp::create(b, ring, position);
  });
}

void MatmulKernel::multiplyAndStore(const Tile &tile, Int slab) {
  Int column =
      schedule.getUpright() ? tile.column : tiles.getSlabColumn(tile, slab);
  // The multiplication hides the bias's latency, if it has registers to spare.
  bool isCrowded = schedule.getSlab() > kMmaWeightRows;
  SmallVector<Value> bias;
  if (!isCrowded)
    bias = weights.loadBias(tile, column);
  Value scale =
      op.getOutputScale() ? b.load(op.getOutputScale(), b.i32(0)) : Value();
  if (schedule.getAlternate())
    TakeTurnOp::create(b, ring, tile.ordinal);
  Value sums = multiplyRagged(tile, slab);
  if (isCrowded)
    bias = weights.loadBias(tile, column);
  auto store =
      StoreOp::create(b, ring, sums, op.getOutput(), tile.row, column,
                      tile.count, bias, scale, op.getQuantizationAttr());
  IRMapping mapping;
  op.getBody().cloneInto(&store.getBody(), mapping);
}

void MatmulKernel::emitConsumer(Int consumer) {
  if (op.getForecast())
    b.when(b.warpId() == kWarpsPerGroup, [&] { emitForecast(b, op, weights); });
  // An early consumer still stores nothing before the awaited rows arrive.
  if (!op.getEarly())
    AwaitInputsOp::create(b);
  tiles.consume(ring, consumer, [&](const Tile &tile) {
    if (!schedule.getUpright())
      return multiplyAndStore(tile,
                              schedule.getAlternate() ? b.i32(0) : consumer);
    b.when(
        consumer * kMmaWeightRows < b.broadcast(tile.count),
        [&] { multiplyAndStore(tile, consumer); }, [&] { skip(tile); });
  });
}

//===----------------------------------------------------------------------===//
// The whole
//===----------------------------------------------------------------------===//

void MatmulKernel::build() {
  bool gathers = ringType.getGathers();
  SmallVector<Value> maps = weights.getMaps();
  // The weights have a loader of their own, which can run ahead.
  SmallVector<void (MatmulKernel::*)()> loaders{&MatmulKernel::emitGatherer};
  if (!gathers) {
    using Sizes = SmallVector<int64_t>;
    rowMap = TensorMapOp::create(
        b, op.getInput(), Sizes{ShapedType::kDynamic, depth},
        Sizes{moe::getWidth(op.getInput()), 1},
        Sizes{schedule.getStep(), ringType.getLineElements()});
    maps.push_back(rowMap);
    loaders = {&MatmulKernel::emitWeightLoader, &MatmulKernel::emitRowLoader};
    if (ringType.copiesScales())
      loaders.push_back(&MatmulKernel::emitScaleLoader);
  }

  std::string name = llvm::formatv(
      "{0}_k{1}_n{2}_{3}x{4}", op.getTiles() ? "expert_matmul" : "matmul",
      depth, op.getColumns(), schedule.getRows(), schedule.getWeightRows());
  Launch launch{name, tiles.countBlocks(), schedule.getThreads(),
                SharedLayout(ringType).totalBytes};
  emitLaunch(b, launch, [&] {
    ring = RingOp::create(b, ringType, maps);
    auto roles = RolesOp::create(b, ring, loaders.size());
    OpBuilder::InsertionGuard guard(b);
    for (auto [region, emitLoader] : llvm::zip(roles.getLoaders(), loaders)) {
      b.createBlock(&region);
      (this->*emitLoader)();
    }
    Block *consumer =
        b.createBlock(&roles.getConsumer(), {}, b.getI32Type(), b.getLoc());
    emitConsumer(b(consumer->getArgument(0)));
  });
}

void moegpu::buildKernel(KernelBuilder &b, MatmulOp op) {
  MatmulKernel(b, op).build();
}
