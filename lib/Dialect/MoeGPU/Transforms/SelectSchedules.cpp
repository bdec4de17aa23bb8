//===- SelectSchedules.cpp - A schedule for each range of token counts ----===//

#include "TokenRanges.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "moe/Codegen/Common/KernelBuilder.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"
#include "moe/Dialect/MoeGPU/Utils/MatmulProblem.h"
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

static void encodeAfterwards(MatmulOp op) {
  KernelBuilder b(op.getLoc(), op);
  TargetAttr target = TargetAttr::lookup(op);
  RowEncodingAttr encoding = op.getEncodingAttr();
  auto type = MemRefType::get({ShapedType::kDynamic, encoding.getWidth()},
                              encoding.getElement());
  auto rows =
      memref::AllocOp::create(b, type, Value(b.rowCount(op.getOutput())));
  b.setInsertionPointAfter(op);
  // The next kernel already expects to overlap with `op`.
  EncodeOp::create(b, TypeRange(), rows, op.getOutputScale(), op.getOutput(),
                   encoding, /*early=*/target.getDependentLaunch());
  op.getOutputsMutable().assign(rows);
  op.getOutputScaleMutable().clear();
  op.removeEncodingAttr();
}

/// Such tiles wait for their weights, and for nothing else.
static bool hasFewRows(const Schedule &schedule) {
  return schedule.rows <= 2 * kMinTileRows;
}

/// Dynamic tile scheduling does not help small tiles of equal cost, and their
/// blocks would contend for its atomic counter.
static bool isWorthClaiming(MatmulOp op) {
  constexpr double kSmallTileBytes = 96 * 1024;
  Schedule schedule = *op.getSchedule();
  MatmulProblem problem(op);
  double bytes = problem.weightBytes * problem.depth * schedule.getWeightRows();
  return !hasFewRows(schedule) || bytes > kSmallTileBytes;
}

/// Returns the ranges of the `index`-th matmul alone, equal neighbours joined.
static SmallVector<TokenRange> project(ArrayRef<TokenRange> ranges,
                                       size_t index) {
  SmallVector<TokenRange> own;
  for (const TokenRange &range : ranges) {
    Schedule schedule = range.schedules[index];
    if (!own.empty() && own.back().schedules.front() == schedule)
      own.pop_back();
    own.push_back({range.maxTokens, {schedule}});
  }
  return own;
}

/// Inserts a copy of `op` for each of its own ranges.
static void emitVersions(KernelBuilder &b, MatmulOp op,
                         ArrayRef<TokenRange> ranges) {
  auto emitFirst = [&] {
    Schedule schedule = ranges.front().schedules.front();
    auto version = cast<MatmulOp>(b.clone(*op));
    bool copiesRows = std::exchange(schedule.copiesRows, false);
    version.setSchedule(schedule);
    if (!isWorthClaiming(version))
      version.removeCounterAttr();
    if (!hasFewRows(schedule)) {
      version.removePrefetchAttr();
      version.getHintsMutable().clear();
    }
    if (copiesRows)
      copyRowsFirst(version);
    if (version.getEncoding() && !version.canEncode(schedule))
      encodeAfterwards(version);
  };
  if (ranges.size() == 1)
    return emitFirst();
  int64_t maxRows = ranges.front().maxTokens * MatmulProblem(op).rowsPerToken;
  b.when(b.rowCount(op.getOutput()) <= maxRows, emitFirst,
         [&] { emitVersions(b, op, ranges.drop_front()); });
}

/// Tells the plan that `op` makes which tiles to cut.
template <typename OpT>
static LogicalResult setTileRows(OpT op, ArrayRef<TokenRange> ranges) {
  KernelBuilder b(op.getLoc(), op);
  Value rows, step, multiple;
  for (const TokenRange &range : llvm::reverse(ranges)) {
    Schedule first = range.schedules.front();
    bool needsPairs = false;
    for (Schedule schedule : range.schedules) {
      if (schedule.rows != first.rows)
        return op.emitOpError() << "cannot cut tiles of " << first.rows
                                << " rows for one matmul and of "
                                << schedule.rows << " for another";
      needsPairs |= schedule.multicastsWeights;
    }
    auto choose = [&](int value, Value otherwise) {
      if (!otherwise)
        return b.i32(value);
      int64_t maxRows =
          range.maxTokens * (moe::getWidth(op.getPositions()) + op.getShared());
      return (b.rowCount(op.getSources()) <= maxRows)
          .select(b.i32(value), b(otherwise));
    };
    rows = choose(first.rows, rows);
    step = choose(first.step, step);
    multiple = choose(needsPairs ? 2 : 1, multiple);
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
  LogicalResult readFile();
  FailureOr<SmallVector<TokenRange>> select(ArrayRef<MatmulOp> matmuls);
  template <typename OpT>
  LogicalResult schedulePlans();

  TargetAttr target;
  ScheduleFile given, chosen;
};
} // namespace

LogicalResult SelectSchedulesPass::readFile() {
  if (scheduleFile.empty())
    return success();
  if (llvm::Error error = ScheduleFile::read(scheduleFile).moveInto(given))
    return report(std::move(error));

  std::set<std::string> names;
  for (MatmulOp op : collect<MatmulOp>())
    names.insert(getMatmulName(op));
  // Skip functions without matmuls.
  for (const auto &[name, ranges] : given.matmuls)
    if (!names.empty() && !names.count(name))
      return report(moe::makeFileError(
          given.path, "names the matmul '{0}', but the layer's are {1}", name,
          llvm::join(names, ", ")));
  return success();
}

FailureOr<SmallVector<TokenRange>>
SelectSchedulesPass::select(ArrayRef<MatmulOp> matmuls) {
  SmallVector<TokenRange> ranges;
  if (llvm::all_of(matmuls, [&](MatmulOp op) {
        return op.getScheduleAttr() && !given.matmuls.count(getMatmulName(op));
      })) {
    TokenRange &only = ranges.emplace_back(TokenRange{kAllTokens, {}});
    for (MatmulOp op : matmuls)
      only.schedules.push_back(*op.getSchedule());
  } else if (llvm::Error error =
                 chooseTokenRanges(matmuls, given, target).moveInto(ranges)) {
    return report(std::move(error));
  }
  if (explain)
    emitRemark(UnknownLoc::get(&getContext()))
        << explainTokenRanges(matmuls, ranges, target);

  for (size_t index = 0; index < matmuls.size(); ++index) {
    MatmulOp op = matmuls[index];
    SmallVector<TokenRange> own = project(ranges, index);
    chosen.matmuls[getMatmulName(op)] =
        llvm::map_to_vector<0>(own, [](const TokenRange &range) {
          return ScheduleFile::Range{range.maxTokens, range.schedules.front()};
        });
    KernelBuilder b(op.getLoc(), op);
    emitVersions(b, op, own);
    op.erase();
  }
  return ranges;
}

template <typename OpT>
LogicalResult SelectSchedulesPass::schedulePlans() {
  for (OpT op : collect<OpT>()) {
    if (!op.getTileRows().empty())
      continue;
    SmallVector<MatmulOp> matmuls;
    Block *block = isa<TogetherOp>(op->getParentOp())
                       ? op->getParentOp()->getBlock()
                       : op->getBlock();
    block->walk([&](MatmulOp matmul) {
      if (matmul.getTiles() == op.getTiles())
        matmuls.push_back(matmul);
    });
    if (matmuls.empty()) {
      KernelBuilder b(op.getLoc(), op);
      op.getTileRowsMutable().assign(
          {b.i32(kMaxTileRows), b.i32(kMinTileRows), b.i32(1)});
      continue;
    }

    // A counter serves one launch, so not a matmul that a loop may repeat.
    int counter = 1;
    for (MatmulOp matmul : matmuls)
      if (matmul->getBlock() == block && counter < kTileWidth)
        matmul.setCounter(counter++);

    FailureOr<SmallVector<TokenRange>> ranges = select(matmuls);
    if (failed(ranges) || failed(setTileRows(op, *ranges)))
      return failure();
  }
  return success();
}

LogicalResult SelectSchedulesPass::run() {
  chosen = {};
  target = TargetAttr::require(getOperation());
  if (!target || failed(readFile()))
    return failure();
  for (MatmulOp op : collect<MatmulOp>())
    if (!op.getTiles() && failed(select(op)))
      return failure();
  if (failed(schedulePlans<OrderOp>()) ||
      failed(schedulePlans<RouteAndOrderOp>()))
    return failure();
  if (record)
    getOperation()->setAttr(kRecordedSchedulesAttr,
                            StringAttr::get(&getContext(), chosen.print()));
  return success();
}
