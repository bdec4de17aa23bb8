//===- OuterProduct.cpp - A weight's gradient with wgmma ------------------===//
//
// The kernel is persistent, and has a matmul's pipeline. The right operand
// takes the place of transposed weights. A tile has as many stages as its
// expert's rows fill, so each role counts its own positions.
//
//===----------------------------------------------------------------------===//

#include "../Kernels.h"
#include "../OuterTiles.h"
#include "Generator.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/Elementwise.h"
#include "moe/Dialect/Hopper/IR/SharedLayout.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;
using Values = KernelBuilder::Values;

static PipelineType getPipelineType(OuterProductOp op,
                                    const Schedule &schedule) {
  bool isStaged = op.getColumns() % kVectorElements == 0 &&
                  !getElementTypeOrSelf(op.getOutput()).isF32();
  return PipelineType::get(op.getContext(), getElementTypeOrSelf(op.getLhs()),
                           schedule,
                           /*gathers=*/true, isStaged ? schedule.subtileN : 0,
                           /*team=*/1, /*format=*/nullptr, /*transposed=*/true,
                           /*subtile_scales=*/0, /*odd_scale_bytes=*/0,
                           /*writes_weights=*/false, /*gathers_lines=*/true);
}

/// Takes the largest tile that the output fills, unless it has so few of them
/// that most multiprocessors would idle.
static Schedule chooseSchedule(OuterProductOp op) {
  Schedule schedule;
  schedule.rows = static_cast<int>(std::min<int64_t>(
      llvm::alignTo(op.getHeight(), kLineElements), 2 * kLineElements));
  schedule.consumers = op.getColumns() > kMmaWeightRows ? 2 : 1;
  schedule.subtileN =
      (op.getColumns() > 2 * kMmaWeightRows ? 2 : 1) * kMmaWeightRows;
  // TMA copies for less than gathering costs, so its operand is the wider one.
  if (!op.getLhsSources() && op.getRhsSources() && schedule.consumers == 2 &&
      op.getHeight() % kMmaMaxRows == 0) {
    schedule.rows = kMmaMaxRows;
    schedule.subtileN = kMmaWeightRows;
  }
  if (4 * OuterTiles{op, schedule.rows, schedule.getWeightRows()}.count() <=
      TargetAttr::lookup(op).getMultiprocessors()) {
    schedule.rows = kLineElements;
    schedule.consumers = 1;
    schedule.subtileN = kMmaWeightRows;
  }
  return llvm::cantFail(
      fitStages(schedule, /*most=*/8, TargetAttr::lookup(op),
                [&](const Schedule &tried) -> llvm::Expected<int> {
                  return SharedLayout(getPipelineType(op, tried)).totalBytes;
                }));
}

namespace {
class OuterProductKernel {
public:
  OuterProductKernel(KernelBuilder &b, OuterProductOp op);

  Kernel describe();

private:
  /// Passes each of the block's tiles, and its first position.
  void forEachTile(function_ref<void(const OuterTile &, Int)> body);
  Values lookupRows(const OuterTile &tile, Int stage);
  void emitLoader();
  void multiplyAndStore(const OuterTile &tile, Int start, Int subtile);
  void emitBody();

  KernelBuilder &b;
  OuterProductOp op;
  Schedule schedule;
  OuterTiles tiles;
  /// The output has its matrices one below the other.
  Value output, pipeline;
  /// Null for an operand that is gathered.
  Value lhsMap, rhsMap;
};
} // namespace

OuterProductKernel::OuterProductKernel(KernelBuilder &b, OuterProductOp op)
    : b(b), op(op), schedule(chooseSchedule(op)),
      tiles{op, schedule.rows, schedule.getWeightRows()},
      output(asMatrix(b, op.getOutput())) {
  auto map = [&](Value rows) {
    using Sizes = SmallVector<int64_t>;
    int64_t width = moe::getWidth(rows);
    return TensorMapOp::create(b, rows, Sizes{ShapedType::kDynamic, width},
                               Sizes{width, 1},
                               Sizes{schedule.depth, kLineElements});
  };
  // One thread's copies would not keep up with the smallest tiles.
  if (schedule.consumers == 1)
    return;
  if (!op.getLhsSources())
    lhsMap = map(op.getLhs());
  if (!op.getRhsSources())
    rhsMap = map(op.getRhs());
}

void OuterProductKernel::forEachTile(
    function_ref<void(const OuterTile &, Int)> body) {
  b.fold(b.blockId(), tiles.count(), b.numBlocks(), {b.i32(0)},
         [&](Int index, ValueRange start) {
           OuterTile tile = tiles.locate(b, index);
           tile.rows = b.broadcast(tile.rows);
           body(tile, b(start[0]));
           return Values{b(start[0]) + tile.rows.ceilDiv(schedule.depth)};
         });
}

/// Returns this thread's rows of both operands.
Values OuterProductKernel::lookupRows(const OuterTile &tile, Int stage) {
  auto type = VectorType::get(schedule.depth / kRowsPerGather, b.getI32Type());
  Int passed = (stage * schedule.depth).min(tile.rows);
  Values rows;
  for (Value sources : {op.getLhsSources(), op.getRhsSources()})
    rows.push_back(LookupRowsOp::create(
        b, type, sources, tile.firstRow + passed, tile.rows - passed));
  return rows;
}

void OuterProductKernel::emitLoader() {
  forEachTile([&](const OuterTile &tile, Int start) {
    b.fold(b.i32(0), tile.rows.ceilDiv(schedule.depth), 1,
           lookupRows(tile, b.i32(0)), [&](Int stage, ValueRange rows) {
             Values next = lookupRows(tile, stage + 1);
             Int position = start + stage;
             AcquireOp::create(b, pipeline, position);
             Int passed = stage * schedule.depth;
             Int row = (tile.rows - passed < schedule.depth)
                           .select(b.i32(-1), tile.firstRow + passed);
             GatherLinesOp::create(b, pipeline, position, row, op.getLhs(),
                                   rows[0], tile.top, lhsMap, op.getRhs(),
                                   rows[1], tile.left, rhsMap);
             return next;
           });
  });
}

void OuterProductKernel::multiplyAndStore(const OuterTile &tile, Int start,
                                          Int subtile) {
  Int end = start + tile.rows.ceilDiv(schedule.depth);
  Value sums = ZeroOp::create(b, b.getType<AccumulatorType>(schedule.subtileN,
                                                            schedule.rows,
                                                            /*inFlight=*/true));
  sums = b.fold(start, end, 1, sums, [&](Int position, ValueRange last) {
            AwaitOp::create(b, pipeline, position);
            Value next = MmaOp::create(b, pipeline, position, subtile, last[0],
                                       /*depth=*/nullptr);
            MmaThrottleOp::create(b);
            b.when(position != start,
                   [&] { ReleaseOp::create(b, pipeline, position - 1); });
            return Values{next};
          }).front();
  sums = MmaWaitOp::create(b, sums);
  b.when(end != start, [&] { ReleaseOp::create(b, pipeline, end - 1); });

  int64_t height = op.getHeight();
  auto store = StoreOp::create(
      b, pipeline, sums, output, tile.matrix * height + tile.top,
      tile.left + subtile * schedule.subtileN,
      (b.i32(height) - tile.top).min(schedule.rows),
      /*channel_scales=*/ValueRange(),
      /*bias=*/ValueRange(), /*scale=*/nullptr, /*inputs=*/ValueRange(),
      /*gating=*/nullptr, /*encoding=*/nullptr);
  moe::buildBody(store, 1,
                 [](ImplicitLocOpBuilder &, ValueRange sum) { return sum[0]; });
}

void OuterProductKernel::emitBody() {
  pipeline = PipelineOp::create(b, getPipelineType(op, schedule), ValueRange());
  AwaitInputsOp::create(b);
  auto roles = RolesOp::create(b, pipeline, /*loadersCount=*/1);
  OpBuilder::InsertionGuard guard(b);
  b.createBlock(&roles.getLoaders().front());
  emitLoader();
  Int consumer =
      b(b.createBlock(&roles.getConsumer(), {}, b.getI32Type(), b.getLoc())
            ->getArgument(0));
  forEachTile([&](const OuterTile &tile, Int start) {
    multiplyAndStore(tile, start, consumer);
  });
}

Kernel OuterProductKernel::describe() {
  return {tiles.getKernelName(),
          b(MultiprocessorsOp::create(b)).min(tiles.count()),
          countThreads(schedule),
          SharedLayout(getPipelineType(op, schedule)).totalBytes,
          [self = *this]() mutable { self.emitBody(); }};
}

Kernel SM90Generator::createKernel(KernelBuilder &b, OuterProductOp op) const {
  return OuterProductKernel(b, op).describe();
}
