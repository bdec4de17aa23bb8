//===- Matmul.cpp - The dense and grouped matmul kernel -------------------===//
//
// The kernel is persistent. Loaders and consumers each walk the block's tiles,
// and meet only at the pipeline.
//
//===----------------------------------------------------------------------===//

#include "../Kernels.h"
#include "../TileWalk.h"
#include "Generator.h"
#include "SpeculativePrefetch.h"
#include "Weights.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "moe/Codegen/Common/WeightExpander.h"
#include "moe/Dialect/Hopper/IR/SharedLayout.h"
#include "moe/Dialect/Hopper/Utils/Fragments.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

namespace {
class MatmulKernel : TileQueue {
public:
  MatmulKernel(KernelBuilder &b, MatmulOp op);
  Kernel describe();
  void emitBody();

private:
  void announce(Int ordinal, Int index) override {
    AnnounceTileOp::create(b, pipeline, ordinal, index);
  }
  Value receive(Int ordinal) override {
    return NextTileOp::create(b, pipeline, ordinal);
  }

  void forEachStage(const Tile &tile,
                    function_ref<void(Int, Int, bool isExtension)> body);
  Value lookupRows(const Tile &tile, Value sources);
  SmallVector<Value> findScaledRows(const Tile &tile, int threads);
  void loadScales(const Tile &tile, ValueRange rows, Int position, Int k,
                  int threads);
  void emitGatherer();
  void emitExpander();
  void emitWeightLoader();
  void emitRowLoader();
  void emitScaleLoader();

  SmallVector<Value> findOwnScaleRows(const Tile &tile, Int subtile);
  Value multiplyStage(const Tile &tile, Int subtile, Int stage, int stageDepth,
                      Value sums);
  Value multiply(const Tile &tile, Int subtile, int rows);
  Value multiplyRagged(const Tile &tile, Int subtile);
  void skip(const Tile &tile);
  void multiplyAndStore(const Tile &tile, Int subtile);
  void emitConsumer(Int consumer);
  Value mapRows(Value input, int64_t width);

  KernelBuilder &b;
  MatmulOp op;
  Schedule schedule;
  PipelineType pipelineType;
  TileWalk tiles;
  Weights weights;
  /// The extension's input, or null. Its stages follow the op's own.
  Value extension;
  int64_t depth, ownStages, stagesPerTile;
  Value rowMap, extensionMap, pipeline;
};
} // namespace

MatmulKernel::MatmulKernel(KernelBuilder &b, MatmulOp op)
    : b(b), op(op), schedule(*op.getSchedule()),
      pipelineType(getPipelineType(op, schedule)), tiles(b, op, *this),
      weights(b, op), depth(op.getDepth()),
      ownStages(llvm::divideCeilSigned(depth, schedule.depth)),
      stagesPerTile(ownStages) {
  if (!op.getExtension().empty()) {
    extension = op.getExtension().front();
    stagesPerTile +=
        llvm::divideCeilSigned(moe::getWidth(extension), schedule.depth);
  }
}

//===----------------------------------------------------------------------===//
// Loaders
//===----------------------------------------------------------------------===//

/// Acquires each stage of `tile`, and passes its position and its start in K.
void MatmulKernel::forEachStage(const Tile &tile,
                                function_ref<void(Int, Int, bool)> body) {
  auto visit = [&](int64_t first, int64_t end, bool isExtension) {
    Int start = tile.ordinal * stagesPerTile + first;
    b.forEach(b.i32(0), end - first, 1, [&](Int stage) {
      Int position = start + stage;
      AcquireOp::create(b, pipeline, position);
      body(position, stage * schedule.depth, isExtension);
    });
  };
  visit(0, ownStages, /*isExtension=*/false);
  if (extension)
    visit(ownStages, stagesPerTile, /*isExtension=*/true);
}

Value MatmulKernel::lookupRows(const Tile &tile, Value sources) {
  auto type = VectorType::get(schedule.rows / kRowsPerGather, b.getI32Type());
  return LookupRowsOp::create(b, type, sources, tile.row, tile.count);
}

/// Returns the rows whose scales this thread copies, as one of `threads`: the
/// input's for `e4m3`, and otherwise the weights'.
SmallVector<Value> MatmulKernel::findScaledRows(const Tile &tile, int threads) {
  SmallVector<Value> rows;
  if (pipelineType.isPacked()) {
    for (int first = 0; first < schedule.getWeightRows(); first += threads)
      rows.push_back(weights.findScaleRow(tile, tile.column,
                                          b.threadId() % threads + first));
    return rows;
  }
  for (int first = 0; first < schedule.rows; first += threads) {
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
  if (pipelineType.isPacked())
    return weights.loadOddScales(tile, pipeline, position, k, rows);
  weights.loadScales(tile, pipeline, position, k, threads);
  LoadRowScalesOp::create(b, pipeline, position, op.getInput(), rows, k, depth);
}

void MatmulKernel::emitGatherer() {
  AwaitInputsOp::create(b);
  tiles.lead(/*hasSeveralThreads=*/true, [&](const Tile &tile) {
    Value rows = lookupRows(tile, op.getSources());
    SmallVector<Value> scaledRows;
    if (pipelineType.copiesScales())
      scaledRows = findScaledRows(tile, kWarpgroupSize);
    forEachStage(tile, [&](Int position, Int k, bool isExtension) {
      weights.load(tile, pipeline, position, k, isExtension);
      if (pipelineType.copiesScales())
        loadScales(tile, scaledRows, position, k, kWarpgroupSize);
      if (isExtension)
        GatherRowsOp::create(b, pipeline, position, extension,
                             lookupRows(tile, /*sources=*/nullptr), k,
                             moe::getWidth(extension));
      else
        GatherRowsOp::create(b, pipeline, position, op.getInput(), rows, k,
                             depth);
    });
  });
}

/// Once a piece is written, its registers take the next stage's.
void MatmulKernel::emitExpander() {
  using Values = KernelBuilder::Values;
  AwaitInputsOp::create(b);
  tiles.lead(/*hasSeveralThreads=*/true, [&](const Tile &tile) {
    Value rows = lookupRows(tile, op.getSources());
    AddressBuilder own(b.getLoc(), b);
    WeightExpander expander(own, op, own(tile.expert), own(tile.column));
    SmallVector<Int> pieces;
    Values loaded;
    for (int first = 0; first < expander.countPieces();
         first += kWarpgroupSize) {
      pieces.push_back(own.threadId() + first);
      loaded.append(expander.load(pieces.back(), own.i32(0)));
    }
    size_t each = loaded.size() / pieces.size();
    own.fold(
        own.i32(0), stagesPerTile, 1, loaded, [&](Int stage, ValueRange last) {
          Int position = stage + own(tile.ordinal) * stagesPerTile;
          AcquireOp::create(own, pipeline, position);
          GatherRowsOp::create(own, pipeline, position, op.getInput(), rows,
                               stage * schedule.depth, depth);
          Values next;
          for (Int piece : pieces) {
            expander.expand(piece, last.slice(next.size(), each),
                            [&](Value words, Int line, Int column) {
                              WriteWeightsOp::create(own, pipeline, position,
                                                     words, line, column);
                            });
            next.append(expander.load(piece, (stage + 1) * schedule.depth));
          }
          PublishOp::create(own, pipeline, position);
          return next;
        });
  });
}

void MatmulKernel::emitWeightLoader() {
  if (!op.getPrologue())
    AwaitInputsOp::create(b);
  tiles.lead(/*hasSeveralThreads=*/false, [&](const Tile &tile) {
    forEachStage(tile, [&](Int position, Int k, bool isExtension) {
      weights.load(tile, pipeline, position, k, isExtension);
    });
  });
}

void MatmulKernel::emitRowLoader() {
  AwaitInputsOp::create(b);
  tiles.follow([&](const Tile &tile) {
    forEachStage(tile, [&](Int position, Int k, bool isExtension) {
      LoadRowsOp::create(b, pipeline, position,
                         isExtension ? extensionMap : rowMap, tile.row, k,
                         tile.count);
    });
  });
}

void MatmulKernel::emitScaleLoader() {
  AwaitInputsOp::create(b);
  tiles.follow([&](const Tile &tile) {
    SmallVector<Value> rows = findScaledRows(tile, kWarpSize);
    forEachStage(tile, [&](Int position, Int k, bool) {
      loadScales(tile, rows, position, k, kWarpSize);
    });
  });
}

//===----------------------------------------------------------------------===//
// Consumers
//===----------------------------------------------------------------------===//

/// Returns the rows of odd scales, if any, for this thread's first two weight
/// rows.
SmallVector<Value> MatmulKernel::findOwnScaleRows(const Tile &tile,
                                                  Int subtile) {
  SmallVector<Value> rows;
  if (pipelineType.getOddScaleBytes() != 0)
    for (int row : {0, 1})
      rows.push_back(weights.findScaleRow(
          tile, tiles.getSubtileColumn(tile, subtile),
          getStripColumn(b, row, /*gated=*/false) + b.laneId() / 4));
  return rows;
}

Value MatmulKernel::multiplyStage(const Tile &tile, Int subtile, Int stage,
                                  int stageDepth, Value sums) {
  Int position = tile.ordinal * stagesPerTile + stage;
  AwaitOp::create(b, pipeline, position);

  switch (getMmaKind(op.getFormatAttr())) {
  case MmaKind::Plain:
    sums = MmaOp::create(b, pipeline, position, subtile, sums,
                         stageDepth < schedule.depth
                             ? b.getI32IntegerAttr(stageDepth)
                             : nullptr);
    // One mma stays in flight, so it is the stage before that is free.
    MmaThrottleOp::create(b);
    b.when(stage != 0, [&] { ReleaseOp::create(b, pipeline, position - 1); });
    return sums;
  case MmaKind::Scaled:
    sums = ScaledMmaOp::create(b, pipeline, position, subtile,
                               stage * schedule.depth, sums);
    break;
  case MmaKind::Packed:
    sums = PackedMmaOp::create(b, pipeline, position, subtile,
                               stage * schedule.depth, sums,
                               findOwnScaleRows(tile, subtile), stageDepth);
    break;
  }
  ReleaseOp::create(b, pipeline, position);
  return sums;
}

/// Sums a subtile times the first `rows` rows of `tile` over all of K.
Value MatmulKernel::multiply(const Tile &tile, Int subtile, int rows) {
  // Only plain mmas stay in flight from one stage to the next.
  bool inFlight = getMmaKind(op.getFormatAttr()) == MmaKind::Plain;
  Value sums = ZeroOp::create(
      b, b.getType<AccumulatorType>(schedule.subtileN, rows, inFlight));
  auto multiplyStages = [&](int64_t first, int64_t end, int stageDepth) {
    if (first == end)
      return;
    // Without a loop round them, ptxas serialises the mmas. So hide a count
    // of 1.
    Int bound = end - first == 1 ? b.broadcast(b.i32(end)) : b.i32(end);
    sums =
        b.fold(b.i32(first), bound, 1, sums, [&](Int stage, ValueRange last) {
           return KernelBuilder::Values{
               multiplyStage(tile, subtile, stage, stageDepth, last[0])};
         }).front();
  };
  // Unpacking costs too much to spend on the zeros past the end of K, and an
  // extension's last stage may be mostly zeros.
  int64_t rest = 0;
  if (pipelineType.isPacked())
    rest = llvm::alignTo(depth, kLineElements) % schedule.depth;
  else if (extension)
    rest = llvm::alignTo(moe::getWidth(extension),
                         kMmaDepthBytes / kElementBytes) %
           schedule.depth;
  int64_t whole = stagesPerTile - (rest != 0);
  multiplyStages(0, whole, schedule.depth);
  multiplyStages(whole, stagesPerTile, static_cast<int>(rest));
  if (schedule.pingPong)
    PassTurnOp::create(b, pipeline, tile.ordinal);
  if (!inFlight)
    return sums;
  sums = MmaWaitOp::create(b, sums);
  ReleaseOp::create(b, pipeline, (tile.ordinal + 1) * stagesPerTile - 1);
  return sums;
}

/// An mma's shape is part of the instruction, so there is a loop for each.
Value MatmulKernel::multiplyRagged(const Tile &tile, Int subtile) {
  // A tile that is at most half full waits for its weights anyway, so fewer
  // shapes do there, and compile sooner.
  int rows = schedule.rows, step = schedule.step;
  SmallVector<int> shapes;
  for (int shape = step; shape < rows; shape += step)
    if (2 * shape > rows || shape % (2 * step) == 0)
      shapes.push_back(shape);
  if (shapes.empty() || schedule.unswapped)
    return multiply(tile, subtile, rows);

  Int tooSmall = b.i32(0);
  for (int shape : shapes)
    tooSmall = tooSmall + (tile.count > shape).toI32();
  auto type = b.getType<AccumulatorType>(schedule.subtileN, rows,
                                         /*inFlight=*/false);
  auto choice = scf::IndexSwitchOp::create(
      b, type, tooSmall.toIndex(),
      llvm::to_vector(llvm::seq<int64_t>(shapes.size())), shapes.size());
  OpBuilder::InsertionGuard guard(b);
  for (auto [shape, region] : llvm::zip(shapes, choice.getCaseRegions())) {
    b.createBlock(&region);
    Value sums = multiply(tile, subtile, shape);
    scf::YieldOp::create(b, WidenOp::create(b, type, sums).getResult());
  }
  b.createBlock(&choice.getDefaultRegion());
  scf::YieldOp::create(b, multiply(tile, subtile, rows));
  return choice.getResult(0);
}

/// Lets the stages of `tile` pass.
void MatmulKernel::skip(const Tile &tile) {
  Int start = tile.ordinal * stagesPerTile;
  b.forEach(start, start + stagesPerTile, 1, [&](Int position) {
    AwaitOp::create(b, pipeline, position);
    ReleaseOp::create(b, pipeline, position);
  });
}

void MatmulKernel::multiplyAndStore(const Tile &tile, Int subtile) {
  Int column =
      schedule.unswapped ? tile.column : tiles.getSubtileColumn(tile, subtile);
  // The multiplication hides these loads' latency, if it has registers to
  // spare.
  bool isCrowded = schedule.subtileN > kMmaWeightRows;
  Weights::RowValues own;
  if (!isCrowded)
    own = weights.loadRowValues(tile, column);
  Value scale =
      op.getOutputScale() ? b.load(op.getOutputScale(), b.i32(0)) : Value();
  if (schedule.pingPong)
    TakeTurnOp::create(b, pipeline, tile.ordinal);
  Value sums = multiplyRagged(tile, subtile);
  if (isCrowded)
    own = weights.loadRowValues(tile, column);
  for (auto [output, epilogue] :
       llvm::zip(op.getOutputs(), op.getEpilogues())) {
    auto store =
        StoreOp::create(b, pipeline, sums, output, tile.row, column, tile.count,
                        own.channelScales, own.bias, scale, op.getInputs(),
                        op.getGatingAttr(), op.getEncodingAttr());
    IRMapping mapping;
    epilogue.cloneInto(&store.getEpilogue(), mapping);
  }
}

void MatmulKernel::emitConsumer(Int consumer) {
  if (op.getPrefetch())
    b.when(b.warpId() == kWarpsPerGroup,
           [&] { emitSpeculativePrefetch(b, op, weights); });
  // Without a wait, it still stores nothing before the awaited rows arrive.
  if (!op.getPrologue() || !op.getInputs().empty())
    AwaitInputsOp::create(b);
  tiles.consume(consumer, [&](const Tile &tile) {
    if (!schedule.unswapped)
      return multiplyAndStore(tile, schedule.pingPong ? b.i32(0) : consumer);
    b.when(
        consumer * kMmaWeightRows < b.broadcast(tile.count),
        [&] { multiplyAndStore(tile, consumer); }, [&] { skip(tile); });
  });
}

//===----------------------------------------------------------------------===//
// The whole
//===----------------------------------------------------------------------===//

Value MatmulKernel::mapRows(Value input, int64_t width) {
  using Sizes = SmallVector<int64_t>;
  return TensorMapOp::create(
      b, input, Sizes{ShapedType::kDynamic, width},
      Sizes{moe::getWidth(input), 1},
      Sizes{schedule.step, pipelineType.getLineElements()});
}

/// On the host: gives all but the body.
Kernel MatmulKernel::describe() {
  if (!pipelineType.getGathers()) {
    rowMap = mapRows(op.getInput(), depth);
    if (extension)
      extensionMap = mapRows(extension, moe::getWidth(extension));
  }
  return {getKernelName(op), tiles.countBlocks(), countThreads(schedule),
          SharedLayout(pipelineType).totalBytes, /*emitBody=*/nullptr};
}

void MatmulKernel::emitBody() {
  SmallVector<Value> maps = weights.getMaps();
  SmallVector<void (MatmulKernel::*)()> loaders{
      op.getExpanded() ? &MatmulKernel::emitExpander
                       : &MatmulKernel::emitGatherer};
  if (rowMap) {
    maps.push_back(rowMap);
    // The weights have a loader of their own, which can run ahead.
    loaders = {&MatmulKernel::emitWeightLoader, &MatmulKernel::emitRowLoader};
    if (pipelineType.copiesScales())
      loaders.push_back(&MatmulKernel::emitScaleLoader);
  }

  pipeline = PipelineOp::create(b, pipelineType, maps);
  auto roles = RolesOp::create(b, pipeline, loaders.size());
  OpBuilder::InsertionGuard guard(b);
  for (auto [region, emitLoader] : llvm::zip(roles.getLoaders(), loaders)) {
    b.createBlock(&region);
    (this->*emitLoader)();
  }
  Block *consumer =
      b.createBlock(&roles.getConsumer(), {}, b.getI32Type(), b.getLoc());
  emitConsumer(b(consumer->getArgument(0)));
}

Kernel SM90Generator::createKernel(KernelBuilder &b, MatmulOp op) const {
  auto matmul = std::make_shared<MatmulKernel>(b, op);
  Kernel kernel = matmul->describe();
  kernel.emitBody = [matmul] { matmul->emitBody(); };
  return kernel;
}
