//===- Order.cpp - Sorting slots by expert --------------------------------===//
//
// A counting sort. Each block routes a run of tokens and counts its slots, and
// a second launch adds up the blocks' counts and places the slots. A lone block
// has all the counts already, so a small batch takes one launch.
//
// Slots without an expert fall into one more bucket, after the last expert's.
// Shared-memory atomics decide the order within a bucket, unless a result
// depends on it.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::moegpu;
using Values = KernelBuilder::Values;

namespace {
class OrderKernels {
public:
  template <typename OpT>
  OrderKernels(KernelBuilder &b, OpT op,
               ArrayRef<DestinationStyleOpInterface> tokenOps)
      : b(b), tokenOps(tokenOps), ids(op.getIds()),
        expertMap(op.getExpertMap()), padding(op.getPadding()),
        positions(op.getPositions()), sources(op.getSources()),
        tiles(op.getTiles()), counts(op.getCounts()), scratch(op.getScratch()),
        tileRows(b(op.getTileRows()[0])), tileStep(b(op.getTileRows()[1])),
        tileMultiple(b(op.getTileRows()[2])), topK(moe::getWidth(ids)),
        experts(moe::getWidth(counts)), buckets(experts + 1),
        hasShared(op.getShared()), isStable(op.getStable()),
        target(TargetAttr::lookup(op)), threads(countThreads()) {}

  Kernels create();

private:
  int countThreads() const;
  void prepareToken(Int token);
  Int countSharedRows();
  void setUpBlock();
  std::pair<Int, Int> getTokens();
  Int isPadding(Int token);
  Int findBucket(Int token, Int slot);
  void forEachSlot(function_ref<void(Int, Int, Int)> body);
  Int addAtomically(Value counters, Int index, Int amount);
  SmallVector<Int> sumEarlierThreads(ArrayRef<Int> values);

  void countSlots();
  void addUpBlocks();
  Int countTiles(Int bucket, Int rows);
  void storeEntry(Int index, Values fields);
  void writeTiles(Int expert, Int firstRow, Int rows, Int firstTile);
  void placeBuckets();
  Int claimRowInOrder(Int bucket);
  void placeSlots();

  void emitCount();
  void emitPlace();

  KernelBuilder &b;
  /// What a warp does for each token before its slots are counted.
  SmallVector<DestinationStyleOpInterface> tokenOps;
  Value ids, expertMap, padding, positions, sources, tiles, counts, scratch;
  Int tileRows, tileStep, tileMultiple;
  int64_t topK, experts, buckets;
  bool hasShared, isStable;
  TargetAttr target;
  int threads;

  /// In shared memory: each bucket's size; where this block's next slot goes,
  /// at first within the bucket; and two sums for each warp.
  Value sizes, cursors, warpSums;
};
} // namespace

constexpr int kCounterBytes = 4;
constexpr int kWarpSums = 2 * kWarpSize;

//===----------------------------------------------------------------------===//
// Tools
//===----------------------------------------------------------------------===//

/// Routing many experts needs more registers than 1024 threads have. Code for
/// other GPUs than Hopper takes more.
int OrderKernels::countThreads() const {
  int64_t most = experts;
  for (Operation *op : tokenOps)
    if (isa<RouteAndOrderOp, RouteOp>(op))
      most = std::max(most, moe::getWidth(op->getOperand(0)));
  return most <= (target.getCapability() == 90 ? 512 : 256) ? 1024 : 256;
}

Int OrderKernels::countSharedRows() {
  return hasShared ? b.rowCount(ids).toI32() : b.i32(0);
}

void OrderKernels::setUpBlock() {
  sizes = b.viewSharedWords(0, buckets);
  cursors = b.viewSharedWords(buckets * kCounterBytes, buckets);
  warpSums = b.viewSharedWords(2 * buckets * kCounterBytes, kWarpSums);

  b.forEach(b.threadId(), buckets, threads, [&](Int bucket) {
    b.store(b.i32(0), sizes, bucket);
    b.store(b.i32(0), cursors, bucket);
  });
  AwaitInputsOp::create(b);
}

/// Returns the start and the end of this block's tokens.
std::pair<Int, Int> OrderKernels::getTokens() {
  Int tokens = b.rowCount(ids).toI32();
  Int share = tokens.ceilDiv(b.numBlocks());
  Int first = (b.blockId() * share).min(tokens);
  return {first, first + share.min(tokens - first)};
}

Int OrderKernels::isPadding(Int token) {
  if (moe::hasDynamicRows(padding))
    return b(b.load(padding, token)) != 0;
  return b(arith::CmpIOp::create(b, arith::CmpIPredicate::sge, token,
                                 b.load(padding, b.i32(0))));
}

Int OrderKernels::findBucket(Int token, Int slot) {
  // Unsigned, a negative id is as far out of range as a large one.
  Int id = b(b.load(ids, {token, slot}));
  if (expertMap) {
    int64_t size = moe::getWidth(expertMap);
    id = (id < size).select(b(b.load(expertMap, id.min(size - 1))), experts);
  }
  Int bucket = id.min(experts).toI32();
  return padding ? (isPadding(token) == 0).select(bucket, experts) : bucket;
}

/// Shares this block's slots among its threads, as token, slot and bucket.
void OrderKernels::forEachSlot(function_ref<void(Int, Int, Int)> body) {
  auto [first, end] = getTokens();
  b.forEach(first * topK + b.threadId(), end * topK, threads, [&](Int index) {
    Int token = index / topK, slot = index % topK;
    body(token, slot, findBucket(token, slot));
  });
}

Int OrderKernels::addAtomically(Value counters, Int index, Int amount) {
  return b(memref::AtomicRMWOp::create(b, arith::AtomicRMWKind::addi, amount,
                                       counters, Value(index.toIndex())));
}

/// Returns, for each of `values`, its sum over the threads before this one.
SmallVector<Int> OrderKernels::sumEarlierThreads(ArrayRef<Int> values) {
  Int lane = b.laneId(), warp = b.warpId();
  SmallVector<Int> sums;
  for (auto [index, value] : llvm::enumerate(values)) {
    Int sum = value;
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      auto earlier = gpu::ShuffleOp::create(b, sum, distance, kWarpSize,
                                            gpu::ShuffleMode::UP);
      sum = (lane >= distance).select(sum + b(earlier.getShuffleResult()), sum);
    }
    Int address = warp + index * kWarpSize;
    b.when(lane == kWarpSize - 1, [&] { b.store(sum, warpSums, address); });
    sums.push_back(sum - value);
  }
  gpu::BarrierOp::create(b);
  for (auto [index, sum] : llvm::enumerate(sums)) {
    Int address = lane + index * kWarpSize;
    Value earlier = b.whenOr(
        lane < warp, [&] { return b.load(warpSums, address); }, b.i32(0));
    sum =
        sum + b(gpu::SubgroupReduceOp::create(
                  b, earlier, gpu::AllReduceOperation::ADD, /*uniform=*/true));
  }
  return sums;
}

//===----------------------------------------------------------------------===//
// Counting
//===----------------------------------------------------------------------===//

void OrderKernels::prepareToken(Int token) {
  for (Operation *op : tokenOps) {
    if (op != tokenOps.front())
      SyncWarpOp::create(b);
    TypeSwitch<Operation *>(op)
        .Case<RouteAndOrderOp, RouteOp>([&](auto route) {
          b.when(token < b.rowCount(route.getLogits()).toI32(),
                 [&] { emitRouteToken(b, Routing(route), token); });
        })
        .Case(
            [&](RowwiseOp rowwise) { emitRow(b, rowwise, token, b.laneId()); });
  }
}

void OrderKernels::countSlots() {
  if (!tokenOps.empty()) {
    auto [first, end] = getTokens();
    b.forEach(first + b.warpId(), end, threads / kWarpSize,
              [&](Int token) { prepareToken(token); });
  }
  gpu::BarrierOp::create(b);
  forEachSlot(
      [&](Int, Int, Int bucket) { addAtomically(sizes, bucket, b.i32(1)); });
  gpu::BarrierOp::create(b);
}

/// Finds the buckets' sizes, and how much of each goes to earlier blocks.
void OrderKernels::addUpBlocks() {
  gpu::BarrierOp::create(b);
  int64_t threadsPerBucket = std::max<int64_t>(1, threads / buckets);
  b.forEach(b.threadId(), threadsPerBucket * buckets, threads, [&](Int index) {
    Int bucket = index % buckets;
    Values sums = b.fold(
        index / buckets, b.numBlocks(), threadsPerBucket, {b.i32(0), b.i32(0)},
        [&](Int block, ValueRange sums) {
          Int count = b(b.load(scratch, {block, bucket}));
          return Values{b(sums[0]) + count,
                        b(sums[1]) + (block < b.blockId()).select(count, 0)};
        });
    addAtomically(sizes, bucket, b(sums[0]));
    addAtomically(cursors, bucket, b(sums[1]));
  });
  gpu::BarrierOp::create(b);
}

//===----------------------------------------------------------------------===//
// Placing
//===----------------------------------------------------------------------===//

/// The last bucket needs no tiles, so it stands in for the shared expert.
Int OrderKernels::countTiles(Int bucket, Int rows) {
  rows = (bucket < experts).select(rows, countSharedRows());
  return rows.ceilDiv(tileRows * tileMultiple) * tileMultiple;
}

/// Writes an entry of `tiles`, and fills it up with zeros.
void OrderKernels::storeEntry(Int index, Values fields) {
  fields.resize(kTileWidth, b.i32(0));
  b.storeVector(vector::FromElementsOp::create(
                    b, VectorType::get(kTileWidth, b.getI32Type()), fields),
                tiles, {index, b.i32(0)});
}

/// Cuts an expert's rows into tiles of nearly equal size: a sliver would load
/// as many weights as a full tile, and have no arithmetic to hide them behind.
void OrderKernels::writeTiles(Int expert, Int firstRow, Int rows,
                              Int firstTile) {
  firstRow = (expert < experts).select(firstRow, 0);
  rows = (expert < experts).select(rows, countSharedRows());
  Int steps = rows.ceilDiv(tileStep);
  Int numTiles = countTiles(expert, rows);
  b.forEach(b.blockId(), numTiles, b.numBlocks(), [&](Int tile) {
    auto startOf = [&](Int tile) {
      Int step = tile * (steps / numTiles) + tile.min(steps % numTiles);
      return (step * tileStep).min(rows);
    };
    Int index = firstTile + tile + 1;
    Int inSeries = tile % kMaxSeries;
    Int length = (numTiles - (tile - inSeries)).min(kMaxSeries);
    Values fields(kTileWidth);
    fields[kTileExpert] = expert;
    fields[kTileRow] = firstRow + startOf(tile);
    fields[kTileCount] = startOf(tile + 1) - startOf(tile);
    fields[kTilePlace] = (length - 1) * kMaxSeries + inSeries;
    storeEntry(index, fields);
  });
}

/// Moves the cursors to their buckets' rows, and writes the tiles and counts.
void OrderKernels::placeBuckets() {
  int64_t bucketsPerThread = llvm::divideCeilSigned(buckets, threads);
  Int first = b.threadId() * bucketsPerThread;
  Int end = (first + bucketsPerThread).min(buckets);
  // Runs over this thread's buckets, and counts the rows and tiles passed.
  auto scan = [&](ArrayRef<Value> start,
                  function_ref<void(Int, Int, Int, Int)> body) {
    return b.fold(first, end, 1, start, [&](Int bucket, ValueRange passed) {
      Int rows = b(b.load(sizes, bucket));
      if (body)
        body(bucket, rows, b(passed[0]), b(passed[1]));
      return Values{b(passed[0]) + rows,
                    b(passed[1]) + countTiles(bucket, rows)};
    });
  };

  Values own = scan({b.i32(0), b.i32(0)}, nullptr);
  SmallVector<Int> start = sumEarlierThreads({b(own[0]), b(own[1])});
  scan({start[0] + countSharedRows(), start[1]}, [&](Int bucket, Int rows,
                                                     Int row, Int tile) {
    b.store(b(b.load(cursors, bucket)) + row, cursors, bucket);
    writeTiles(bucket, row, rows, tile);
    b.when(b.blockId() == 0, [&] {
      b.when(
          bucket < experts, [&] { b.store(rows, counts, bucket); },
          [&] { storeEntry(b.i32(0), {tile + countTiles(bucket, rows)}); });
    });
  });
  gpu::BarrierOp::create(b);
}

/// Gives the block's threads their buckets' next rows, in the order of their
/// numbers. One without a slot passes `buckets`.
Int OrderKernels::claimRowInOrder(Int bucket) {
  Int peers = b(NVVM::MatchSyncOp::create(b, b.getI32Type(), b.i32(-1), bucket,
                                          NVVM::MatchSyncKind::any));
  auto count = [&](Int lanes) { return b(math::CtPopOp::create(b, lanes)); };
  Int earlierLanes = b(arith::ShLIOp::create(b, b.i32(1), b.laneId())) - 1;
  Int rank = count(peers & earlierLanes), warp = b.warpId();
  Int leads = (rank == 0) & (bucket < buckets);
  auto takeTurn = [&](Int turn, ValueRange claimed) {
    Value first = b.whenOr(
        leads & (warp == turn),
        [&] { return Value(addAtomically(cursors, bucket, count(peers))); },
        claimed[0]);
    gpu::BarrierOp::create(b);
    return Values{first};
  };
  Value first =
      b.fold(b.i32(0), threads / kWarpSize, 1, {b.i32(0)}, takeTurn)[0];
  auto ofLeader = gpu::ShuffleOp::create(
      b, first, math::CountTrailingZerosOp::create(b, peers), b.i32(kWarpSize),
      gpu::ShuffleMode::IDX);
  return b(ofLeader.getShuffleResult()) + rank;
}

void OrderKernels::placeSlots() {
  placeBuckets();
  auto place = [&](Int token, Int slot, Int bucket, Int row) {
    b.store(token, sources, row);
    if (hasShared)
      b.when(slot == 0, [&] { b.store(token, sources, token); });
    b.store((bucket < experts).select(row, -1), positions, {token, slot});
  };
  if (!isStable)
    return forEachSlot([&](Int token, Int slot, Int bucket) {
      place(token, slot, bucket, addAtomically(cursors, bucket, b.i32(1)));
    });

  auto [firstToken, endToken] = getTokens();
  Int end = endToken * topK;
  b.forEach(firstToken * topK, end, threads, [&](Int first) {
    Int index = first + b.threadId(), token = index / topK, slot = index % topK;
    Int bucket = b(b.whenOr(
        index < end, [&] { return Value(findBucket(token, slot)); },
        b.i32(buckets)));
    Int row = claimRowInOrder(bucket);
    b.when(index < end, [&] { place(token, slot, bucket, row); });
  });
}

void OrderKernels::emitCount() {
  setUpBlock();
  countSlots();
  b.when(
      b.numBlocks() == 1, [&] { placeSlots(); },
      [&] {
        b.forEach(b.threadId(), buckets, threads, [&](Int bucket) {
          b.store(b.load(sizes, bucket), scratch, {b.blockId(), bucket});
        });
      });
}

void OrderKernels::emitPlace() {
  setUpBlock();
  addUpBlocks();
  placeSlots();
}

Kernels OrderKernels::create() {
  // A warp routes a token in about the time that a thread counts a slot. Even
  // without tokens, one block has counts to write.
  bool routes = !tokenOps.empty();
  int64_t tokensPerBlock =
      routes ? threads / kWarpSize : llvm::divideCeilSigned(threads, topK);
  // Once it takes two launches anyway, thinly filled blocks are sooner done.
  Int tokens = b.rowCount(ids);
  Int blocks =
      (tokens > tokensPerBlock)
          .select(tokens.ceilDiv(llvm::divideCeilSigned(tokensPerBlock, 4)), 1)
          .min(kMaxOrderBlocks);
  int sharedBytes = (2 * buckets + kWarpSums) * kCounterBytes;
  // Without a bound, ptxas would spill to leave room, which only a dependent
  // launch uses.
  int residentBlocks = target.getDependentLaunch() ? 0 : 1;

  return {{routes ? "route_and_count" : "count", blocks, threads, sharedBytes,
           [self = *this]() mutable { self.emitCount(); }, residentBlocks},
          {"place", (blocks > 1).select(blocks, 0), threads, sharedBytes,
           [self = *this]() mutable { self.emitPlace(); }}};
}

Kernels moegpu::createKernels(KernelBuilder &b, OrderOp op) {
  return OrderKernels(b, op, {}).create();
}

Kernels moegpu::createKernels(KernelBuilder &b, RouteAndOrderOp op) {
  return OrderKernels(b, op, cast<DestinationStyleOpInterface>(*op)).create();
}

Kernels moegpu::createKernels(KernelBuilder &b, TogetherOp op) {
  SmallVector<DestinationStyleOpInterface> tokenOps = op.getKernelOps();
  llvm::erase_if(tokenOps, llvm::IsaPred<EncodeOp, OrderOp>);
  return TypeSwitch<Operation *, Kernels>(op.getOrdering())
      .Case<OrderOp, RouteAndOrderOp>([&](auto ordering) {
        return OrderKernels(b, ordering, tokenOps).create();
      });
}
