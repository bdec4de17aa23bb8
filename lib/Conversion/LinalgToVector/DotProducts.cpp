//===- DotProducts.cpp - The matrix product's inner kernel ----------------===//
//
// Where the weights run along K, each element of the result is a dot product
// with a vector of partial sums. Where they run along N, each lane is a dot
// product of its own. A tile of vectors shares its loads. Every element is
// summed in the same order whatever tile it falls in, which is what makes a
// token's bits independent of its batch.
//
//===----------------------------------------------------------------------===//

#include "DotProducts.h"

#include "ProductBody.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SmallVectorExtras.h"

using namespace mlir;
using namespace mlir::moe;

static constexpr int64_t kRowsAhead = 16;

namespace {

/// Tile sizes, each for what the one before leaves over. The largest tile's 12
/// sums leave 4 of the 16 registers for operands.
struct TileSizes {
  SmallVector<int64_t> rows, columns;
};

class DotProductEmitter {
public:
  DotProductEmitter(OpBuilder &builder, ProductBody &body)
      : b(body.op.getLoc(), builder), body(body),
        result(body.op.getDpsInits()[0]),
        depth(body.op.getStaticLoopRanges().back()),
        isAlongDepth(body.laneLoop == ProductBody::kDepth) {}

  void emit();

private:
  /// The first indices of a tile's vectors, which are listed column by column.
  struct Tile {
    SmallVector<Value> rows, columns;
    int64_t lanes;
  };

  Value index(int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  }
  Value createZeros(int64_t lanes) {
    return arith::ConstantOp::create(
        b, b.getZeroAttr(VectorType::get(lanes, b.getF32Type())));
  }
  TileSizes getTileSizes();
  void forEachRun(Value count, ArrayRef<int64_t> lengths,
                  function_ref<void(ValueRange)> emitRun);
  SmallVector<Value> accumulate(const Tile &tile, SmallVector<Value> sums,
                                Value k, int64_t lanes);
  SmallVector<Value> getColumnsToPrefetch(const Tile &tile);
  void prefetch(Value row, Value column);
  Value addLanes(Value sums);
  void addToResult(Value sums, ValueRange indices);
  void emitTile(const Tile &tile);

  ImplicitLocOpBuilder b;
  ProductBody &body;
  Value result;
  int64_t depth;
  bool isAlongDepth;
};

} // namespace

TileSizes DotProductEmitter::getTileSizes() {
  if (!isAlongDepth)
    return {{3, 2, 1}, {4 * kLanes, kLanes, 1}};
  // A weight that takes work to decode should serve many rows.
  if (getElementTypeOrSelf(body.weights).getIntOrFloatBitWidth() == 8)
    return {{6, 3, 1}, {2, 1}};
  return {{3, 2, 1}, {4, 1}};
}

/// Covers [0, count) with runs of consecutive indices, longest first.
void DotProductEmitter::forEachRun(Value count, ArrayRef<int64_t> lengths,
                                   function_ref<void(ValueRange)> emitRun) {
  Value begin = index(0);
  for (int64_t length : lengths) {
    Value step = index(length);
    Value left = b.createOrFold<arith::SubIOp>(count, begin);
    Value end = b.createOrFold<arith::SubIOp>(
        count, b.createOrFold<arith::RemUIOp>(left, step));
    auto loop = scf::ForOp::create(b, begin, end, step);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    SmallVector<Value> run;
    for (int64_t i = 0; i < length; ++i)
      run.push_back(
          b.createOrFold<arith::AddIOp>(loop.getInductionVar(), index(i)));
    emitRun(run);
    begin = end;
  }
}

/// Adds the products at `k` to the first `lanes` lanes of `sums`.
SmallVector<Value> DotProductEmitter::accumulate(const Tile &tile,
                                                 SmallVector<Value> sums,
                                                 Value k, int64_t lanes) {
  SmallVector<ProductBody::Point, 0> rows, columns;
  for (Value row : tile.rows)
    rows.push_back({{row, nullptr, k}, lanes});
  for (Value column : tile.columns)
    columns.push_back({{nullptr, column, k}, lanes});
  auto evaluate = [&](Value factor, ProductBody::Point &point) -> Value {
    Value values = body.evaluate(b, factor, point);
    if (lanes == tile.lanes)
      return values;
    return vector::InsertStridedSliceOp::create(
        b, values, createZeros(tile.lanes), ArrayRef<int64_t>{0},
        ArrayRef<int64_t>{1});
  };

  // The factors of the shorter side stay in registers.
  bool holdsRows = rows.size() <= columns.size();
  for (auto [rowFactor, columnFactor] : body.terms) {
    SmallVector<Value> held;
    for (ProductBody::Point &point : holdsRows ? rows : columns)
      held.push_back(evaluate(holdsRows ? rowFactor : columnFactor, point));
    for (auto [i, point] : llvm::enumerate(holdsRows ? columns : rows)) {
      Value passing = evaluate(holdsRows ? columnFactor : rowFactor, point);
      for (auto [j, value] : llvm::enumerate(held)) {
        Value &sum =
            sums[holdsRows ? i * rows.size() + j : j * rows.size() + i];
        sum = vector::FMAOp::create(b, value, passing, sum);
      }
    }
  }
  return sums;
}

/// A tile of one row waits for memory, so it fetches the next run of weights.
SmallVector<Value> DotProductEmitter::getColumnsToPrefetch(const Tile &tile) {
  if (tile.rows.size() > 1 || !isAlongDepth)
    return {};
  Value count = b.createOrFold<memref::DimOp>(body.weights, 0);
  Value last = b.createOrFold<arith::SubIOp>(count, index(1));
  return llvm::map_to_vector(tile.columns, [&](Value column) -> Value {
    Value next = arith::AddIOp::create(b, column, index(tile.columns.size()));
    return arith::MinUIOp::create(b, next, last);
  });
}

void DotProductEmitter::prefetch(Value row, Value column) {
  memref::PrefetchOp::create(b, body.weights, ValueRange{row, column},
                             /*isWrite=*/false, /*localityHint=*/2,
                             /*isDataCache=*/true);
}

/// Sums by halving: `vector.reduction` is either slow or of unspecified order.
Value DotProductEmitter::addLanes(Value sums) {
  for (int64_t half = kLanes / 2; half > 0; half /= 2) {
    auto extractHalf = [&](int64_t offset) -> Value {
      return vector::ExtractStridedSliceOp::create(
          b, sums, ArrayRef(offset), ArrayRef(half), ArrayRef<int64_t>{1});
    };
    Value low = extractHalf(0);
    sums = arith::AddFOp::create(b, low, extractHalf(half));
  }
  return vector::ExtractOp::create(b, sums, 0);
}

void DotProductEmitter::addToResult(Value sums, ValueRange indices) {
  if (isAlongDepth) {
    Value old = memref::LoadOp::create(b, result, indices);
    Value total = arith::AddFOp::create(b, old, addLanes(sums));
    memref::StoreOp::create(b, total, result, indices);
    return;
  }
  Value old = vector::LoadOp::create(b, cast<VectorType>(sums.getType()),
                                     result, indices);
  vector::StoreOp::create(b, arith::AddFOp::create(b, old, sums), result,
                          indices);
}

void DotProductEmitter::emitTile(const Tile &tile) {
  SmallVector<Value> sums(tile.rows.size() * tile.columns.size(),
                          createZeros(tile.lanes));
  SmallVector<Value> upcoming = getColumnsToPrefetch(tile);
  int64_t stride = isAlongDepth ? kLanes : 1, tail = depth % stride;
  Value begin = index(0), end = index(depth - tail), step = index(stride);
  auto emitStep = [&](OpBuilder &, Location, Value k, ValueRange partial) {
    for (Value column : upcoming)
      prefetch(column, k);
    // The processor does not foresee a walk down the rows of a wide matrix.
    if (!isAlongDepth) {
      Value ahead = arith::AddIOp::create(b, k, index(kRowsAhead));
      ahead = arith::MinUIOp::create(b, ahead, index(depth - 1));
      prefetch(ahead, tile.columns.front());
      prefetch(ahead, tile.columns.back());
    }
    scf::YieldOp::create(b, accumulate(tile, partial, k, tile.lanes));
  };
  sums = scf::ForOp::create(b, begin, end, step, sums, emitStep).getResults();
  if (tail != 0)
    sums = accumulate(tile, sums, end, tail);

  const Value *sum = sums.begin();
  for (Value column : tile.columns)
    for (Value row : tile.rows)
      addToResult(*sum++, {row, column});
}

void DotProductEmitter::emit() {
  Value numRows = b.createOrFold<memref::DimOp>(result, 0);
  Value numColumns = b.createOrFold<memref::DimOp>(result, 1);
  TileSizes sizes = getTileSizes();
  // A run of weights comes from memory once, and then serves every row.
  forEachRun(numColumns, sizes.columns, [&](ValueRange columns) {
    Tile tile = {{}, {}, isAlongDepth || columns.size() > 1 ? kLanes : 1};
    for (size_t i = 0; i < columns.size(); i += isAlongDepth ? 1 : kLanes)
      tile.columns.push_back(columns[i]);
    forEachRun(numRows, sizes.rows, [&](ValueRange rows) {
      tile.rows = rows;
      emitTile(tile);
    });
  });
}

LogicalResult moe::rewriteAsDotProducts(RewriterBase &rewriter,
                                        linalg::LinalgOp op) {
  std::optional<ProductBody> body = ProductBody::match(op);
  if (!body)
    return failure();
  rewriter.setInsertionPoint(op);
  DotProductEmitter(rewriter, *body).emit();
  rewriter.eraseOp(op);
  return success();
}
