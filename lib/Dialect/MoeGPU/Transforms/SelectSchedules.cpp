//===- SelectSchedules.cpp - A schedule for each range of row counts ------===//

#include "ScheduleRules.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"
#include "moe/Dialect/MoeGPU/Utils/KernelBuilder.h"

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

/// Inserts a copy of `op`, the `index`-th matmul, for each regime.
static void emitVersions(KernelBuilder &b, MatmulOp op, size_t index,
                         ArrayRef<Regime> regimes) {
  auto emitFirst = [&] {
    auto version = cast<MatmulOp>(b.clone(*op));
    version.setScheduleAttr(regimes.front().schedules[index]);
    if (prefersCopiedRows(version))
      copyRowsFirst(version);
  };
  if (regimes.size() == 1)
    return emitFirst();
  b.when(b.rowCount(op.getOutput()) <= regimes.front().maxRows, emitFirst,
         [&] { emitVersions(b, op, index, regimes.drop_front()); });
}

static SmallVector<Regime> schedule(ArrayRef<MatmulOp> matmuls) {
  if (llvm::all_of(matmuls, [](MatmulOp op) { return op.getScheduleAttr(); }))
    return {Regime{0, llvm::map_to_vector(matmuls, [](MatmulOp op) {
                     return op.getScheduleAttr();
                   })}};
  SmallVector<Regime> regimes = chooseRegimes(matmuls);
  for (size_t index = 0; index < matmuls.size(); ++index) {
    MatmulOp op = matmuls[index];
    KernelBuilder b(op.getLoc(), op);
    emitVersions(b, op, index, regimes);
    op.erase();
  }
  return regimes;
}

/// Schedules the matmuls of the plan that `op` makes.
template <typename OpT>
static LogicalResult schedulePlan(OpT op) {
  SmallVector<MatmulOp> matmuls;
  op->getBlock()->walk([&](MatmulOp matmul) {
    if (matmul.getTiles() == op.getTiles())
      matmuls.push_back(matmul);
  });
  KernelBuilder b(op.getLoc(), op);
  if (matmuls.empty()) {
    op.getTileRowsMutable().assign(
        {b.i32(kMmaMaxRows), b.i32(kMinTileRows), b.i32(1)});
    return success();
  }

  // A counter serves one launch, so not a matmul that a loop may repeat.
  int counter = 1;
  for (MatmulOp matmul : matmuls)
    if (matmul->getBlock() == op->getBlock() && counter < kTileWidth)
      matmul.setCounter(counter++);

  Value rows, step, multiple;
  SmallVector<Regime> regimes = schedule(matmuls);
  for (const Regime &regime : llvm::reverse(regimes)) {
    ScheduleAttr first = regime.schedules.front();
    for (ScheduleAttr other : regime.schedules)
      if (other.getRows() != first.getRows())
        return op.emitOpError() << "cannot cut tiles of " << first.getRows()
                                << " rows for one matmul and of "
                                << other.getRows() << " for another";
    Int applies = b.rowCount(op.getSources()) <= regime.maxRows;
    auto choose = [&](int value, Value otherwise) {
      return otherwise ? applies.select(b.i32(value), b(otherwise))
                       : b.i32(value);
    };
    rows = choose(first.getRows(), rows);
    step = choose(first.getStep(), step);
    bool paired = llvm::any_of(regime.schedules, [](ScheduleAttr schedule) {
      return schedule.getPaired();
    });
    multiple = choose(paired ? 2 : 1, multiple);
  }
  op.getTileRowsMutable().assign({rows, step, multiple});
  return success();
}

namespace {
struct SelectSchedulesPass
    : moegpu::impl::SelectSchedulesPassBase<SelectSchedulesPass> {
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

  template <typename OpT>
  void schedulePlans() {
    for (OpT op : collect<OpT>())
      if (op.getTileRows().empty() && failed(schedulePlan(op)))
        signalPassFailure();
  }

  void runOnOperation() override {
    for (MatmulOp op : collect<MatmulOp>())
      if (!op.getTiles())
        schedule(op);
    schedulePlans<OrderOp>();
    schedulePlans<RouteAndOrderOp>();
  }
};
} // namespace
