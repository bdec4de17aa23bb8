//===- AssignStreams.cpp - Independent work on streams of its own ---------===//
//
// The host still queues the work in the order of its text. Each task goes to a
// stream that has nothing left to do by the time that the task could start, so
// a stream adds no order of its own until they run out.
//
//===----------------------------------------------------------------------===//

#include "Accesses.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "moe/Dialect/MoeGPU/Transforms/Passes.h"

#include <array>

namespace mlir::moegpu {
#define GEN_PASS_DEF_ASSIGNSTREAMSPASS
#include "moe/Dialect/MoeGPU/Transforms/Passes.h.inc"
} // namespace mlir::moegpu

using namespace mlir;
using namespace mlir::moegpu;

/// A device has 8 hardware queues unless it is told otherwise.
constexpr int kNumStreams = 8;
constexpr int kCallerStream = 0;
/// One stream keeps the collectives in the same order on every rank.
constexpr int kCollectiveStream = 1;

constexpr int kNone = -1;

namespace {
/// For each stream, the index of a task on it.
struct Frontier : std::array<int, kNumStreams> {
  Frontier() { fill(kNone); }
  void include(const Frontier &other) {
    for (auto [own, theirs] : llvm::zip_equal(*this, other))
      own = std::max(own, theirs);
  }
};

/// An op that queues work. The first task has none, and stands for all that
/// came before the block; the last is the block's terminator.
struct Task {
  Operation *op = nullptr;
  Accesses accesses;
  int stream = kCallerStream;
  /// The last tasks that are done when this one is.
  Frontier done;
  /// The tasks on other streams that it waits for.
  SmallVector<int> awaited;
  bool isAwaited = false;
};

class StreamPlan {
public:
  /// Gives nothing if the block's dependencies cannot be told.
  static std::optional<StreamPlan> get(Block &block);

  bool overlapsCollectives() const;
  void extendLives();
  void emitStreamOps();

private:
  void add(Task task, const Frontier &needed);
  int chooseStream(const Frontier &needed) const;
  bool precedes(int earlier, int later) const {
    return tasks[later].done[tasks[earlier].stream] >= earlier;
  }
  bool isMatmulBesideCollective(int index) const;
  int getNumTasks() const { return static_cast<int>(tasks.size()); }

  SmallVector<Task, 0> tasks;
  /// The last task on each stream.
  Frontier tails;
};
} // namespace

static bool communicates(Operation *op) {
  return op->walk([](moe::CommunicateOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

/// Prefers the stream of the latest task that is needed anyway, then an unused
/// stream, then the one that has waited longest for work.
int StreamPlan::chooseStream(const Frontier &needed) const {
  auto rank = [&](int stream) {
    int tail = tails[stream];
    return tail != kNone && tail <= needed[stream] ? std::pair(1, tail)
                                                   : std::pair(0, -tail);
  };
  int best = kCallerStream;
  for (int stream = kCollectiveStream + 1; stream < kNumStreams; ++stream)
    if (rank(stream) > rank(best))
      best = stream;
  return best;
}

void StreamPlan::add(Task task, const Frontier &needed) {
  if (int tail = tails[task.stream]; tail != kNone)
    task.done = tasks[tail].done;
  // Latest first, since waiting for one may make waiting for another needless.
  Frontier candidates = needed;
  llvm::sort(candidates, std::greater<>());
  for (int index : candidates) {
    if (index == kNone || task.done[tasks[index].stream] >= index)
      continue;
    task.awaited.push_back(index);
    task.done.include(tasks[index].done);
    tasks[index].isAwaited = true;
  }
  tails[task.stream] = task.done[task.stream] = getNumTasks();
  tasks.push_back(std::move(task));
}

std::optional<StreamPlan> StreamPlan::get(Block &block) {
  StreamPlan plan;
  plan.add({}, {});
  for (Operation &op : block.without_terminator()) {
    if (isMemoryEffectFree(&op) || isa<memref::AllocOp>(op))
      continue;
    std::optional<Accesses> accesses = getAccesses(&op);
    if (!accesses || isa<scf::ForOp>(op))
      return std::nullopt;
    Frontier needed = plan.tasks.front().done;
    for (const Task &earlier : plan.tasks)
      if (conflict(earlier.accesses, *accesses))
        needed.include(earlier.done);

    Task task;
    task.op = &op;
    task.accesses = std::move(*accesses);
    task.stream =
        communicates(&op) ? kCollectiveStream : plan.chooseStream(needed);
    plan.add(std::move(task), needed);
  }
  Task join;
  join.op = block.getTerminator();
  plan.add(std::move(join), Frontier(plan.tails));
  return plan;
}

bool StreamPlan::isMatmulBesideCollective(int index) const {
  return isa_and_present<MatmulOp>(tasks[index].op) &&
         llvm::any_of(llvm::seq(getNumTasks()), [&](int other) {
           return tasks[other].stream == kCollectiveStream &&
                  !precedes(other, index) && !precedes(index, other);
         });
}

bool StreamPlan::overlapsCollectives() const {
  return llvm::any_of(llvm::seq(getNumTasks()), [&](int index) {
    return isMatmulBesideCollective(index);
  });
}

/// Frees each buffer only after the last task that may run beside a use of it,
/// so that the workspace planner, which goes by the text, keeps it to itself.
/// One that a branch or a later pass allocates then lives to the block's end.
void StreamPlan::extendLives() {
  Block *block = tasks.back().op->getBlock();
  llvm::MapVector<Value, int> ends;
  for (int index : llvm::seq(getNumTasks())) {
    int last = getNumTasks() - 1;
    while (last > index && precedes(index, last))
      --last;
    for (const Access &access : tasks[index].accesses)
      ends[access.buffer] = std::max(ends[access.buffer], last);
  }
  OpBuilder b(block->getParentOp()->getContext());
  for (auto [buffer, last] : ends) {
    if (isa<BlockArgument>(buffer) || buffer.getParentBlock() != block)
      continue;
    b.setInsertionPointAfter(tasks[last].op);
    memref::DeallocOp::create(b, buffer.getLoc(), buffer);
  }
}

void StreamPlan::emitStreamOps() {
  Block *block = tasks.back().op->getBlock();
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(block->getParentOp()->getLoc(), block);
  SmallVector<int> events(tasks.size(), kNone);
  int numEvents = 0;
  int stream = kCallerStream;
  bool spares = false;
  for (int index : llvm::seq(getNumTasks())) {
    const Task &task = tasks[index];
    if (task.op) {
      b.setInsertionPoint(task.op);
      bool isBeside = isMatmulBesideCollective(index);
      // Kernels that are not persistent take no notice of the flag.
      bool keepsFlag = !isa<MatmulOp>(task.op) && &task != &tasks.back();
      if (task.stream != stream || (isBeside != spares && !keepsFlag)) {
        UseStreamOp::create(b, task.stream, isBeside);
        stream = task.stream;
        spares = isBeside;
      }
      for (int awaited : task.awaited)
        AwaitEventOp::create(b, events[awaited]);
      b.setInsertionPointAfter(task.op);
    }
    if (task.isAwaited)
      RecordEventOp::create(b, events[index] = numEvents++);
  }
}

namespace {
struct AssignStreamsPass
    : moegpu::impl::AssignStreamsPassBase<AssignStreamsPass> {
  void assignStreams(Block &block) {
    for (auto loop : block.getOps<scf::ForOp>())
      assignStreams(*loop.getBody());
    std::optional<StreamPlan> plan = StreamPlan::get(block);
    if (!plan ||
        !(getOperation()->hasAttr(moe::MoeDialect::kMicroBatchesAttr) ||
          plan->overlapsCollectives()))
      return;
    plan->extendLives();
    plan->emitStreamOps();
  }

  void runOnOperation() override {
    if (getOperation()->hasAttr(moe::MoeDialect::kForwardAttr) &&
        getOperation().getBody().hasOneBlock())
      assignStreams(getOperation().front());
  }
};
} // namespace
