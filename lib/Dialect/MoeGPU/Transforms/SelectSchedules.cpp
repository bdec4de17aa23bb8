//===- SelectSchedules.cpp - A schedule for each range of token counts ----===//

#include "ScheduleRules.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "moe/Codegen/Common/KernelBuilder.h"
#include "moe/Dialect/MoeGPU/IR/SharedLayout.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"
#include "moe/Support/Files.h"
#include "llvm/ADT/StringExtras.h"

#include <set>

namespace mlir::moegpu {
#define GEN_PASS_DEF_SELECTSCHEDULESPASS
#include "moe/Dialect/MoeGPU/Transforms/Passes.h.inc"
} // namespace mlir::moegpu

using namespace mlir;
using namespace mlir::moegpu;

static void copyRowsFirst(MatmulOp op) {
  KernelBuilder b(op.getLoc(), op);
  ShapedType input = op.getInput().getType();
  Value count = b.rowCount(op.getSources());
  auto rows = memref::AllocOp::create(
      b, MemRefType::get(input.getShape(), input.getElementType()), count);
  CopyOp::create(b, TypeRange(), op.getInput(), op.getSources(), rows);
  op.getInputMutable().assign(rows);
  op.getSourcesMutable().clear();
}

static void quantizeAfterwards(MatmulOp op) {
  KernelBuilder b(op.getLoc(), op);
  QuantizationAttr quantization = op.getQuantizationAttr();
  auto type = MemRefType::get({ShapedType::kDynamic, quantization.getWidth()},
                              quantization.getElement());
  auto rows =
      memref::AllocOp::create(b, type, Value(b.rowCount(op.getOutput())));
  b.setInsertionPointAfter(op);
  QuantizeOp::create(b, TypeRange(), rows, op.getOutputScale(), op.getOutput(),
                     quantization);
  op.getOutputMutable().assign(rows);
  op.getOutputScaleMutable().clear();
  op.removeQuantizationAttr();
}

/// Such tiles wait for their weights, and for nothing else.
static bool hasFewRows(ScheduleAttr schedule) {
  return schedule.getRows() <= 2 * kMinTileRows;
}

/// Small tiles of few rows all take as long, so claiming them evens nothing
/// out. It comes so often that blocks would queue for the counter.
static bool isWorthClaiming(MatmulOp op) {
  constexpr double kSmallTileBytes = 96 * 1024;
  ScheduleAttr schedule = op.getScheduleAttr();
  MatmulProblem problem(op);
  double bytes = problem.weightBytes * problem.depth * schedule.getWeightRows();
  return !hasFewRows(schedule) || bytes > kSmallTileBytes;
}

/// Returns the regimes of the `index`-th matmul alone, equal neighbours joined.
static SmallVector<Regime> project(ArrayRef<Regime> regimes, size_t index) {
  SmallVector<Regime> own;
  for (const Regime &regime : regimes) {
    Choice choice = regime.choices[index];
    if (!own.empty() && own.back().choices.front() == choice)
      own.pop_back();
    own.push_back({regime.maxTokens, {choice}});
  }
  return own;
}

/// Inserts a copy of `op` for each of its own regimes.
static void emitVersions(KernelBuilder &b, MatmulOp op,
                         ArrayRef<Regime> regimes) {
  auto emitFirst = [&] {
    Choice choice = regimes.front().choices.front();
    auto version = cast<MatmulOp>(b.clone(*op));
    version.setScheduleAttr(choice.schedule);
    if (!isWorthClaiming(version))
      version.removeCounterAttr();
    if (!hasFewRows(choice.schedule)) {
      version.removeForecastAttr();
      version.getCluesMutable().clear();
    }
    if (choice.copiesRows)
      copyRowsFirst(version);
    if (version.getQuantization() && !canQuantize(version, choice.schedule))
      quantizeAfterwards(version);
  };
  if (regimes.size() == 1)
    return emitFirst();
  int64_t maxRows = regimes.front().maxTokens * MatmulProblem(op).rowsPerToken;
  b.when(b.rowCount(op.getOutput()) <= maxRows, emitFirst,
         [&] { emitVersions(b, op, regimes.drop_front()); });
}

/// Tells the plan that `op` makes which tiles to cut.
template <typename OpT>
static LogicalResult setTileRows(OpT op, ArrayRef<Regime> regimes) {
  KernelBuilder b(op.getLoc(), op);
  Value rows, step, multiple;
  for (const Regime &regime : llvm::reverse(regimes)) {
    ScheduleAttr first = regime.choices.front().schedule;
    bool paired = false;
    for (Choice choice : regime.choices) {
      if (choice.schedule.getRows() != first.getRows())
        return op.emitOpError() << "cannot cut tiles of " << first.getRows()
                                << " rows for one matmul and of "
                                << choice.schedule.getRows() << " for another";
      paired |= choice.schedule.getPaired();
    }
    auto choose = [&](int value, Value otherwise) {
      if (!otherwise)
        return b.i32(value);
      int64_t maxRows = regime.maxTokens *
                        (moe::getWidth(op.getPositions()) + op.getShared());
      return (b.rowCount(op.getSources()) <= maxRows)
          .select(b.i32(value), b(otherwise));
    };
    rows = choose(first.getRows(), rows);
    step = choose(first.getStep(), step);
    multiple = choose(paired ? 2 : 1, multiple);
  }
  op.getTileRowsMutable().assign({rows, step, multiple});
  return success();
}

namespace {
struct SelectSchedulesPass
    : moegpu::impl::SelectSchedulesPassBase<SelectSchedulesPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(run()))
      signalPassFailure();
  }

private:
  /// Returns the ops of one kind that are on buffers.
  template <typename OpT>
  SmallVector<OpT> collect() {
    SmallVector<OpT> ops;
    getOperation().walk([&](OpT op) {
      if (op.hasPureBufferSemantics())
        ops.push_back(op);
    });
    return ops;
  }

  LogicalResult report(llvm::Error error) {
    return emitError(UnknownLoc::get(&getContext()))
           << llvm::toString(std::move(error));
  }

  LogicalResult run();
  LogicalResult readOptions();
  FailureOr<SmallVector<Regime>> schedule(ArrayRef<MatmulOp> matmuls);
  template <typename OpT>
  LogicalResult schedulePlans();

  Device target;
  ScheduleFile given, chosen;
};
} // namespace

LogicalResult SelectSchedulesPass::readOptions() {
  FailureOr<Device> parsed =
      Device::parse(device, UnknownLoc::get(&getContext()));
  if (failed(parsed))
    return failure();
  target = *parsed;
  if (scheduleFile.empty())
    return success();
  if (llvm::Error error = ScheduleFile::read(scheduleFile).moveInto(given))
    return report(std::move(error));

  std::set<std::string> names;
  for (MatmulOp op : collect<MatmulOp>())
    names.insert(getMatmulName(op));
  // A function without matmuls is not meant.
  for (const auto &[name, ranges] : given.matmuls)
    if (!names.empty() && !names.count(name))
      return report(moe::makeFileError(
          given.path, "names the matmul '{0}', but the layer's are {1}", name,
          llvm::join(names, ", ")));
  return success();
}

FailureOr<SmallVector<Regime>>
SelectSchedulesPass::schedule(ArrayRef<MatmulOp> matmuls) {
  SmallVector<Regime> regimes;
  if (llvm::all_of(matmuls, [&](MatmulOp op) {
        return op.getScheduleAttr() && !given.matmuls.count(getMatmulName(op));
      })) {
    Regime &only = regimes.emplace_back(Regime{kAllTokens, {}});
    for (MatmulOp op : matmuls)
      only.choices.push_back({op.getScheduleAttr()});
  } else if (llvm::Error error =
                 chooseRegimes(matmuls, given, target).moveInto(regimes)) {
    return report(std::move(error));
  }

  for (size_t index = 0; index < matmuls.size(); ++index) {
    MatmulOp op = matmuls[index];
    SmallVector<Regime> own = project(regimes, index);
    chosen.matmuls[getMatmulName(op)] =
        llvm::map_to_vector<0>(own, [](const Regime &regime) {
          return ScheduleFile::Range{regime.maxTokens,
                                     Draft::from(regime.choices.front())};
        });
    KernelBuilder b(op.getLoc(), op);
    emitVersions(b, op, own);
    op.erase();
  }
  return regimes;
}

template <typename OpT>
LogicalResult SelectSchedulesPass::schedulePlans() {
  for (OpT op : collect<OpT>()) {
    if (!op.getTileRows().empty())
      continue;
    SmallVector<MatmulOp> matmuls;
    op->getBlock()->walk([&](MatmulOp matmul) {
      if (matmul.getTiles() == op.getTiles())
        matmuls.push_back(matmul);
    });
    if (matmuls.empty()) {
      KernelBuilder b(op.getLoc(), op);
      op.getTileRowsMutable().assign(
          {b.i32(kMmaMaxRows), b.i32(kMinTileRows), b.i32(1)});
      continue;
    }

    // A counter serves one launch, so not a matmul that a loop may repeat.
    int counter = 1;
    for (MatmulOp matmul : matmuls)
      if (matmul->getBlock() == op->getBlock() && counter < kTileWidth)
        matmul.setCounter(counter++);

    FailureOr<SmallVector<Regime>> regimes = schedule(matmuls);
    if (failed(regimes) || failed(setTileRows(op, *regimes)))
      return failure();
  }
  return success();
}

LogicalResult SelectSchedulesPass::run() {
  chosen = {};
  if (failed(readOptions()))
    return failure();
  for (MatmulOp op : collect<MatmulOp>())
    if (!op.getTiles() && failed(schedule(op)))
      return failure();
  if (failed(schedulePlans<OrderOp>()) ||
      failed(schedulePlans<RouteAndOrderOp>()))
    return failure();
  if (record)
    getOperation()->setAttr(kRecordedSchedulesAttr,
                            StringAttr::get(&getContext(), chosen.print()));
  return success();
}
