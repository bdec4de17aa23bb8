//===- RowKernel.cpp - Fused ops as one kernel ----------------------------===//
//
// Some threads work on each row. They go through the ops in order, but compute
// only two kinds of values there: those that have one element for the row,
// which every thread then holds, and those that go to memory. All others are
// computed, element by element, where they are needed.
//
//===----------------------------------------------------------------------===//

#include "RowKernel.h"

#include "Elements.h"
#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/BufferUtils.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "moe/Dialect/MoeGPU/Utils/Destinations.h"

#include <numeric>

using namespace mlir;
using namespace mlir::moegpu;
using Values = KernelBuilder::Values;

constexpr int64_t kMaxThreads = 512;
constexpr int kMaxWarps = kMaxThreads / kWarpSize;
constexpr int64_t kMaxUnrolledLines = 4;

/// An element that takes more ops than this goes through memory, or a chain
/// whose links each read two elements would double at each of them.
constexpr int64_t kMaxFusedOps = 256;

bool moegpu::isInlinedEverywhere(Operation *op) {
  if (!op || op->getNumResults() != 1 ||
      !isa<TensorType>(op->getResult(0).getType()))
    return false;
  auto isTensor = [](Value value) { return isa<TensorType>(value.getType()); };
  if (auto fill = dyn_cast<linalg::FillOp>(op))
    return isInlinedEverywhere(fill.getOutputs().front().getDefiningOp());
  return isa<arith::ConstantOp, tensor::EmptyOp, tensor::SplatOp>(op) &&
         llvm::none_of(op->getOperands(), isTensor);
}

static ArrayRef<int64_t> getRowShape(Value tensor) {
  return cast<ShapedType>(tensor.getType())
      .getShape()
      .drop_front(RowwiseOp::hasRowDimension(tensor));
}

static int64_t getRowSize(Value tensor) {
  return ShapedType::getNumElements(getRowShape(tensor));
}

/// Returns the sizes of the loops that `op` reduces, if any.
static SmallVector<int64_t> getReducedShape(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured)
    return {};
  return llvm::map_to_vector(getReducedLoops(structured), [&](unsigned loop) {
    return structured.getStaticLoopRanges()[loop];
  });
}

static int64_t countThreads(int64_t elements) {
  int64_t runs = llvm::divideCeil(elements, kVectorElements);
  return std::clamp<int64_t>(llvm::alignTo(runs, kWarpSize), kWarpSize,
                             kMaxThreads);
}

/// Whether each of `threads` has one run in each of a few lines of `shape`.
static bool hasOneRunEach(ArrayRef<int64_t> shape, int64_t threads) {
  return !shape.empty() && shape.back() == threads * kVectorElements &&
         ShapedType::getNumElements(shape.drop_back()) <= kMaxUnrolledLines;
}

static int64_t countThreadsToStore(ArrayRef<int64_t> shape) {
  int64_t threads = countThreads(shape.empty() ? 1 : shape.back());
  return hasOneRunEach(shape, threads)
             ? threads
             : countThreads(ShapedType::getNumElements(shape));
}

/// Returns the op by which `op` adds to its one result for a row, if threads
/// can share the work. That changes the order, to one that depends on the row's
/// size alone.
static Operation *findCombiner(Operation *op) {
  SmallVector<Operation *> combiners;
  if (ShapedType::getNumElements(getReducedShape(op)) <= kWarpSize ||
      op->getNumResults() != 1 || getRowSize(op->getResult(0)) != 1 ||
      !matchReduction(cast<linalg::LinalgOp>(op).getRegionOutputArgs(), 0,
                      combiners) ||
      combiners.size() != 1 || !arith::getNeutralElement(combiners[0]))
    return nullptr;
  Type type = combiners[0]->getResult(0).getType();
  return type.isIntOrFloat() && type.getIntOrFloatBitWidth() <= 32
             ? combiners[0]
             : nullptr;
}

namespace {
class RowKernel : ElementEmitter {
public:
  /// `b` stands in `body`, which is empty.
  RowKernel(KernelBuilder &b, Block &body, const Cluster &cluster,
            SymbolTableCollection &symbols);

  void emitBody();

  /// What the kernel takes and stores, in the order of the body's arguments.
  SetVector<Value> inputs, outputs;
  int64_t threads = kWarpSize;
  int sharedBytes = 0;

private:
  Value findBuffer(Value tensor) override;
  Value capture(Value scalar) override;

  void findOutputs();
  Value getArgument(Value input);
  Indices locate(Value tensor, ArrayRef<Value> withinRow);
  Values forEachRun(ArrayRef<int64_t> shape, int64_t workers, Values initial,
                    function_ref<Values(ArrayRef<Indices>, Values)> body);
  Value reduceThreads(Value own, int64_t workers, Operation *combiner);
  void reduce(linalg::LinalgOp op, Operation *combiner);
  void store(Value tensor, Value buffer);

  Block &body;
  const Cluster &cluster;
  SymbolTableCollection &symbols;
  DenseSet<Operation *> members;
  Value row, thread;
  /// The thread's columns, of lines that have one run for each thread.
  Indices ownRun;
  /// The outputs that later ops of the cluster read from memory.
  DenseSet<Value> spilled;
  DenseMap<Value, Value> buffers;
};
} // namespace

static Type asBuffer(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? MemRefType::get(tensor.getShape(), tensor.getElementType())
                : type;
}

RowKernel::RowKernel(KernelBuilder &b, Block &body, const Cluster &cluster,
                     SymbolTableCollection &symbols)
    : ElementEmitter(b), body(body), cluster(cluster), symbols(symbols),
      members(llvm::from_range, cluster.ops),
      row(body.addArgument(b.getIndexType(), b.getLoc())),
      thread(body.addArgument(b.getI32Type(), b.getLoc())) {
  findOutputs();
  for (Value output : outputs) {
    body.addArgument(asBuffer(output.getType()), b.getLoc());
    threads = std::max(threads, countThreadsToStore(getRowShape(output)));
  }
  for (Operation *op : cluster.ops)
    if (findCombiner(op))
      threads = std::max(threads, countThreads(ShapedType::getNumElements(
                                      getReducedShape(op))));
  ownRun = createRun(b(thread).toIndex() * kVectorElements, kVectorElements);
}

void RowKernel::findOutputs() {
  Block *block = cluster.ops.front()->getBlock();
  DenseMap<Value, int64_t> costs;
  for (Operation *op : cluster.ops) {
    int64_t cost = 1;
    for (Value value : moe::getUsedValues(op))
      cost += costs.lookup(value);
    bool isCostly = cost > kMaxFusedOps || !getReducedShape(op).empty();
    for (Value result : op->getResults()) {
      auto isMember = [&](Operation *user) {
        return members.contains(block->findAncestorOpInBlock(*user));
      };
      bool isScalar = getRowSize(result) == 1;
      if (isCostly && !isScalar && llvm::any_of(result.getUsers(), isMember))
        spilled.insert(result);
      if (spilled.contains(result) ||
          !llvm::all_of(result.getUsers(), isMember))
        outputs.insert(result);
      costs[result] = isCostly || isScalar ? 0 : cost;
    }
  }
}

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

Value RowKernel::getArgument(Value input) {
  Value &argument = buffers[input];
  if (!argument) {
    inputs.insert(input);
    argument = body.addArgument(asBuffer(input.getType()), b.getLoc());
  }
  return argument;
}

Value RowKernel::capture(Value scalar) {
  if (auto constant = scalar.getDefiningOp<arith::ConstantOp>())
    return arith::ConstantOp::create(b, constant.getValue());
  return getArgument(scalar);
}

Value RowKernel::findBuffer(Value tensor) {
  if (auto constant = tensor.getDefiningOp<arith::ConstantOp>();
      constant && !isa<SplatElementsAttr>(constant.getValue())) {
    memref::GlobalOp global =
        *bufferization::getGlobalFor(constant, symbols, kVectorBytes);
    return memref::GetGlobalOp::create(b, global.getType(), global.getName());
  }
  if (members.contains(tensor.getDefiningOp()))
    return buffers.lookup(tensor);
  return isInlinedEverywhere(tensor.getDefiningOp()) ? nullptr
                                                     : getArgument(tensor);
}

Indices RowKernel::locate(Value tensor, ArrayRef<Value> withinRow) {
  Indices indices(withinRow);
  if (RowwiseOp::hasRowDimension(tensor))
    indices.insert(indices.begin(),
                   cast<ShapedType>(tensor.getType()).getDimSize(0) == 1 ? zero
                                                                         : row);
  return indices;
}

//===----------------------------------------------------------------------===//
// Sharing a row among threads
//===----------------------------------------------------------------------===//

/// Deals out runs of the points of `shape` to the first `workers` threads,
/// which each carry values from run to run.
Values
RowKernel::forEachRun(ArrayRef<int64_t> shape, int64_t workers, Values initial,
                      function_ref<Values(ArrayRef<Indices>, Values)> visit) {
  int64_t size = ShapedType::getNumElements(shape);
  if (size == 0)
    return initial;
  // Without a loop, later ops find the elements that these have computed.
  if (workers == threads && hasOneRunEach(shape, threads)) {
    for (int64_t line = 0; line < size / shape.back(); ++line) {
      SmallVector<Indices> points(
          kVectorElements, delinearize(b.index(line * shape.back()), shape));
      for (auto [point, last] : llvm::zip_equal(points, ownRun))
        point.back() = last;
      initial = visit(points, initial);
    }
    return initial;
  }
  int64_t length =
      size <= workers ? 1 : std::gcd(shape.back(), int64_t{kVectorElements});
  Int first = (b(thread) < workers).select(b(thread), size).toIndex() * length;
  return b.fold(
      first, size, workers * length, initial,
      [&](Int place, ValueRange carried) {
        SmallVector<Indices> points(length, delinearize(place, shape));
        if (length > 1)
          for (auto [point, last] :
               llvm::zip_equal(points, createRun(b(points[0].back()), length)))
            point.back() = last;
        return inScope([&] { return visit(points, carried); });
      });
}

static Value combine(KernelBuilder &b, Operation *combiner, Value lhs,
                     Value rhs) {
  Operation *copy = b.clone(*combiner);
  copy->setOperands({lhs, rhs});
  return copy->getResult(0);
}

/// Gives every thread the combination of the first `workers` threads' values.
Value RowKernel::reduceThreads(Value own, int64_t workers,
                               Operation *combiner) {
  Type type = own.getType(),
       bits = b.getIntegerType(type.getIntOrFloatBitWidth());
  auto toWord = [&](Value value) {
    return b(b.createOrFold<arith::BitcastOp>(bits, value)).toI32();
  };
  auto fromWord = [&](Value word) {
    return b.createOrFold<arith::BitcastOp>(
        type,
        bits.isInteger(32) ? word : arith::TruncIOp::create(b, bits, word));
  };
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    auto other = gpu::ShuffleOp::create(b, toWord(own), distance, kWarpSize,
                                        gpu::ShuffleMode::XOR);
    own = combine(b, combiner, own, fromWord(other.getShuffleResult()));
  }
  if (threads == kWarpSize)
    return own;

  Value words = b.viewSharedWords(sharedBytes, kMaxWarps);
  sharedBytes += kMaxWarps * sizeof(int32_t);
  Int word = toWord(own);
  b.when(b(thread) % kWarpSize == 0,
         [&] { b.store(word, words, b(thread) / kWarpSize); });
  gpu::BarrierOp::create(b);
  Value total = fromWord(b.load(words, b.index(0)));
  for (int64_t warp = 1; warp < workers / kWarpSize; ++warp)
    total = combine(b, combiner, total, fromWord(b.load(words, b.index(warp))));
  return total;
}

void RowKernel::reduce(linalg::LinalgOp op, Operation *combiner) {
  Value result = op->getResult(0);
  Indices indices = locate(result, Indices(getRowShape(result).size(), zero));
  Indices loops = findLoops(op, indices);
  SmallVector<int64_t> shape = getReducedShape(op);
  int64_t workers = countThreads(ShapedType::getNumElements(shape));
  Value neutral =
      arith::ConstantOp::create(b, *arith::getNeutralElement(combiner));
  Values own = forEachRun(
      shape, workers, {neutral}, [&](ArrayRef<Indices> points, Values carried) {
        for (const Indices &point : points) {
          for (auto [loop, index] : llvm::zip_equal(getReducedLoops(op), point))
            loops[loop] = index;
          carried = applyBody(op, loops, carried);
        }
        return carried;
      });
  remember(result, indices,
           combine(b, combiner, getElement(op.getDpsInits().front(), indices),
                   reduceThreads(own.front(), workers, combiner)));
}

void RowKernel::store(Value tensor, Value buffer) {
  Type element = getElementTypeOrSelf(tensor);
  forEachRun(getRowShape(tensor), threads, {},
             [&](ArrayRef<Indices> points, const Values &) {
               auto getAddress = [&](const Indices &point) {
                 return llvm::map_to_vector(locate(tensor, point), std::ref(b));
               };
               Values elements =
                   llvm::map_to_vector(points, [&](const Indices &point) {
                     return getElement(tensor, locate(tensor, point));
                   });
               if (points.size() > 1 && canFormVector(element)) {
                 b.storeVector(vector::FromElementsOp::create(
                                   b,
                                   VectorType::get(llvm::size(points), element),
                                   elements),
                               buffer, getAddress(points.front()));
               } else {
                 for (auto [point, value] : llvm::zip_equal(points, elements))
                   b.store(value, buffer, getAddress(point));
               }
               return Values();
             });
}

void RowKernel::emitBody() {
  const BlockArgument *first = body.args_begin() + 2;
  SmallVector<Value> destinations(first, first + outputs.size());
  auto destination = destinations.begin();
  for (Operation *op : cluster.ops) {
    b.setLoc(op->getLoc());
    if (Operation *combiner = findCombiner(op))
      reduce(cast<linalg::LinalgOp>(op), combiner);
    for (Value result : op->getResults()) {
      if (getRowSize(result) == 1)
        getElement(result,
                   locate(result, Indices(getRowShape(result).size(), zero)));
      if (!outputs.contains(result))
        continue;
      store(result, *destination);
      if (spilled.contains(result)) {
        buffers[result] = *destination;
        if (threads == kWarpSize)
          SyncWarpOp::create(b);
        else
          gpu::BarrierOp::create(b);
      }
      ++destination;
    }
  }
}

void moegpu::replaceWithKernel(const Cluster &cluster,
                               SymbolTableCollection &symbols) {
  Operation *last = cluster.ops.back();
  Region region(last);
  auto b = KernelBuilder(last->getLoc(), last->getContext());
  b.setInsertionPointToStart(&region.emplaceBlock());
  RowKernel kernel(b, region.front(), cluster, symbols);
  kernel.emitBody();

  Block *block = last->getBlock();
  b.setInsertionPointToStart(block);
  SmallVector<Value> needed(kernel.inputs.getArrayRef());
  if (cluster.rows)
    needed.push_back(cluster.rows);
  for (Value value : needed)
    if (Operation *op = value.getDefiningOp();
        op && op->getBlock() == block &&
        !op->isBeforeInBlock(&*b.getInsertionPoint()))
      b.setInsertionPointAfter(op);

  Values destinations;
  for (Value output : kernel.outputs) {
    bool isCounted = cluster.rows && cluster.rows.getType().isIndex();
    destinations.push_back(
        isCounted ? createEmpty(b, output.getType(), cluster.rows)
                  : createEmptyLike(b, output.getType(), cluster.rows));
  }
  if (!destinations.empty()) {
    auto op = RowwiseOp::create(b, ValueRange(destinations).getTypes(),
                                kernel.inputs.getArrayRef(), destinations,
                                kernel.threads, kernel.sharedBytes);
    op.getBody().takeBody(region);
    for (auto [output, result] :
         llvm::zip_equal(kernel.outputs, op.getResults()))
      Value(output).replaceAllUsesWith(result);
  }
  for (Operation *op : llvm::reverse(cluster.ops))
    op->erase();
}
