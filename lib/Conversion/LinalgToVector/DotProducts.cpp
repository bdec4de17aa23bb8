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
#include "mlir/Dialect/X86Vector/X86VectorDialect.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SmallVectorExtras.h"

using namespace mlir;
using namespace mlir::moe;

static constexpr int64_t kRowsAhead = 16;

static bool multipliesBF16(const ProductBody &body) {
  auto isBF16 = [](Value factor) {
    auto widened = factor.getDefiningOp<arith::ExtFOp>();
    return widened && widened.getIn().getType().isBF16();
  };
  return body.blockDepth == 0 && body.lanes == kAVX512Lanes &&
         llvm::all_of(body.terms, [&](ProductBody::Term term) {
           return isBF16(term.rowFactor) && isBF16(term.columnFactor);
         });
}

namespace {

/// Tile sizes, each for what the one before leaves over. The largest tile's
/// sums leave a quarter of the registers for operands.
struct TileSizes {
  SmallVector<int64_t> rows, columns;
};

class DotProductEmitter {
public:
  DotProductEmitter(OpBuilder &builder, ProductBody &body, Processor processor)
      : b(body.op.getLoc(), builder), body(body),
        result(body.op.getDpsInits()[0]),
        depth(body.op.getStaticLoopRanges().back()),
        isAlongDepth(body.laneLoop == ProductBody::kDepth),
        hasAVX512(processor.hasAVX512),
        takesPairs(processor.hasBF16Dot && isAlongDepth &&
                   multipliesBF16(body)),
        sizes(getTileSizes()) {}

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
  int64_t getStride() const { return takesPairs ? 2 * body.lanes : body.lanes; }
  TileSizes getTileSizes();
  void forEachRun(Value count, ArrayRef<int64_t> lengths,
                  function_ref<void(ValueRange)> emitRun);
  SmallVector<Value> accumulate(const Tile &tile, SmallVector<Value> sums,
                                Value block, Value k, int64_t lanes);
  SmallVector<Value> getColumnsToPrefetch(const Tile &tile);
  void prefetch(Value row, Value column);
  SmallVector<Value> addLanes(SmallVector<Value> sums);
  void addToResult(Value sums, ValueRange indices);
  SmallVector<Value> sumTile(const Tile &tile);
  void emitTile(const Tile &tile);

  ImplicitLocOpBuilder b;
  ProductBody &body;
  Value result;
  int64_t depth;
  bool isAlongDepth, hasAVX512;
  /// Whether a lane adds two products of bf16 values in one step.
  bool takesPairs;
  TileSizes sizes;
};

} // namespace

TileSizes DotProductEmitter::getTileSizes() {
  SmallVector<int64_t> rows = {3, 2, 1};
  // A weight that takes work to decode should serve many rows.
  bool decodes =
      getElementTypeOrSelf(body.weights).getIntOrFloatBitWidth() == 8;
  if (hasAVX512)
    rows.insert(rows.begin(), decodes ? 4 : 6);
  else if (decodes && isAlongDepth)
    return {{6, 3, 1}, {2, 1}};
  if (isAlongDepth)
    return {rows, {4, 1}};
  return {rows, {4 * body.lanes, body.lanes, 1}};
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
                                                 Value block, Value k,
                                                 int64_t lanes) {
  SmallVector<ProductBody::Point, 0> rows, columns;
  for (Value row : tile.rows)
    rows.push_back({{row, nullptr, k}, lanes, block});
  for (Value column : tile.columns)
    columns.push_back({{nullptr, column, k}, lanes, block});
  auto evaluate = [&](Value factor, ProductBody::Point &point) -> Value {
    if (takesPairs)
      factor = factor.getDefiningOp()->getOperand(0);
    Value values = hasAVX512 && !takesPairs ? body.lookUp(b, factor, point)
                                            : body.evaluate(b, factor, point);
    if (!isAlongDepth || lanes == getStride())
      return values;
    Value zeros = arith::ConstantOp::create(
        b, b.getZeroAttr(VectorType::get(getStride(), factor.getType())));
    return vector::InsertStridedSliceOp::create(
        b, values, zeros, ArrayRef<int64_t>{0}, ArrayRef<int64_t>{1});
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
        if (takesPairs)
          sum = x86vector::DotBF16Op::create(b, sum.getType(), sum, value,
                                             passing);
        else
          sum = vector::FMAOp::create(b, value, passing, sum);
      }
    }
  }
  return sums;
}

/// Tiles fetch the next run of weights. Several of the largest share that work.
SmallVector<Value> DotProductEmitter::getColumnsToPrefetch(const Tile &tile) {
  if (!isAlongDepth || (!hasAVX512 && tile.rows.size() > 1))
    return {};
  int64_t width = tile.columns.size(), count = width;
  Value first = arith::AddIOp::create(b, tile.columns.front(), index(width));
  if (width > 1 &&
      static_cast<int64_t>(tile.rows.size()) == sizes.rows.front()) {
    count /= 2;
    Value turn =
        arith::DivUIOp::create(b, tile.rows.front(), index(sizes.rows.front()));
    first = arith::AddIOp::create(
        b, first,
        arith::MulIOp::create(b, arith::AndIOp::create(b, turn, index(1)),
                              index(count)));
  }
  Value last = b.createOrFold<arith::SubIOp>(
      b.createOrFold<memref::DimOp>(body.weights, 0), index(1));
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t i) -> Value {
    return arith::MinUIOp::create(
        b, b.createOrFold<arith::AddIOp>(first, index(i)), last);
  });
}

void DotProductEmitter::prefetch(Value row, Value column) {
  memref::PrefetchOp::create(b, body.weights, ValueRange{row, column},
                             /*isWrite=*/false, /*localityHint=*/2,
                             /*isDataCache=*/true);
}

/// Returns vectors with a lane for the total of each of `sums`. It adds halves,
/// of two vectors at once: `vector.reduction` is either slow or of unspecified
/// order.
SmallVector<Value> DotProductEmitter::addLanes(SmallVector<Value> sums) {
  for (int64_t half = body.lanes / 2; half > 0; half /= 2) {
    SmallVector<int64_t> masks[2];
    for (int64_t lane = 0; lane < 2 * body.lanes; ++lane)
      masks[lane / half % 2].push_back(lane);
    SmallVector<Value> next;
    for (size_t i = 0; i < sums.size(); i += 2) {
      Value other = sums[std::min(i + 1, sums.size() - 1)];
      Value low = vector::ShuffleOp::create(b, sums[i], other, masks[0]);
      Value high = vector::ShuffleOp::create(b, sums[i], other, masks[1]);
      next.push_back(arith::AddFOp::create(b, low, high));
    }
    sums = next;
  }
  return sums;
}

void DotProductEmitter::addToResult(Value sums, ValueRange indices) {
  Value old = vector::LoadOp::create(b, cast<VectorType>(sums.getType()),
                                     result, indices);
  vector::StoreOp::create(b, arith::AddFOp::create(b, old, sums), result,
                          indices);
}

SmallVector<Value> DotProductEmitter::sumTile(const Tile &tile) {
  SmallVector<Value> sums(tile.rows.size() * tile.columns.size(),
                          createZeros(tile.lanes));
  SmallVector<Value> upcoming = getColumnsToPrefetch(tile);
  int64_t stride = isAlongDepth ? getStride() : 1, tail = depth % stride;
  Value end = isAlongDepth ? index(depth - tail)
                           : b.createOrFold<memref::DimOp>(body.weights, 0);
  auto sumSteps = [&](Value block, Value last, ValueRange first) {
    auto emitStep = [&](OpBuilder &, Location, Value k, ValueRange partial) {
      for (Value column : upcoming)
        prefetch(column, k);
      // The processor does not foresee a walk down the rows of a wide matrix.
      if (!isAlongDepth) {
        Value ahead = arith::AddIOp::create(b, k, index(kRowsAhead));
        ahead = arith::MinUIOp::create(
            b, ahead, b.createOrFold<arith::SubIOp>(end, index(1)));
        prefetch(ahead, tile.columns.front());
        prefetch(ahead, tile.columns.back());
      }
      scf::YieldOp::create(b, accumulate(tile, partial, block, k,
                                         isAlongDepth ? stride : tile.lanes));
    };
    return scf::ForOp::create(b, block, last, index(stride), first, emitStep)
        .getResults();
  };
  if (ShapedType::isDynamic(depth))
    return sumSteps(index(0), end, sums);
  // What depends on a block's scales alone is hoisted out of the inner loop.
  int64_t blockDepth =
      body.blockDepth ? body.blockDepth : std::max<int64_t>(depth, 1);
  auto emitBlock = [&](OpBuilder &, Location, Value block, ValueRange partial) {
    Value last = arith::AddIOp::create(b, block, index(blockDepth));
    if ((depth - tail) % blockDepth != 0)
      last = arith::MinUIOp::create(b, last, end);
    scf::YieldOp::create(b, sumSteps(block, last, partial));
  };
  sums =
      scf::ForOp::create(b, index(0), end, index(blockDepth), sums, emitBlock)
          .getResults();
  return tail == 0 ? sums : accumulate(tile, sums, end, end, tail);
}

void DotProductEmitter::emitTile(const Tile &tile) {
  SmallVector<Value> sums = sumTile(tile), byRow;
  int64_t height = tile.rows.size(), width = tile.columns.size();
  for (int64_t i = 0; i < height * width; ++i)
    byRow.push_back(sums[i % width * height + i / width]);
  if (!isAlongDepth) {
    for (auto [i, sum] : llvm::enumerate(byRow))
      addToResult(sum, {tile.rows[i / width], tile.columns[i % width]});
    return;
  }
  SmallVector<Value> totals = addLanes(byRow);
  for (int64_t i = 0; i < height * width; i += width)
    addToResult(vector::ExtractStridedSliceOp::create(
                    b, totals[i / body.lanes],
                    ArrayRef<int64_t>{i % body.lanes}, ArrayRef(width),
                    ArrayRef<int64_t>{1}),
                {tile.rows[i / width], tile.columns.front()});
}

void DotProductEmitter::emit() {
  Value numRows = b.createOrFold<memref::DimOp>(result, 0);
  Value numColumns = b.createOrFold<memref::DimOp>(result, 1);
  // A run of weights comes from memory once, and then serves every row.
  forEachRun(numColumns, sizes.columns, [&](ValueRange columns) {
    Tile tile = {{}, {}, isAlongDepth || columns.size() > 1 ? body.lanes : 1};
    for (size_t i = 0; i < columns.size(); i += isAlongDepth ? 1 : body.lanes)
      tile.columns.push_back(columns[i]);
    forEachRun(numRows, sizes.rows, [&](ValueRange rows) {
      tile.rows = rows;
      emitTile(tile);
    });
  });
}

LogicalResult moe::rewriteAsDotProducts(RewriterBase &rewriter,
                                        linalg::LinalgOp op,
                                        Processor processor) {
  std::optional<ProductBody> body;
  if (processor.hasAVX512)
    body = ProductBody::match(op, kAVX512Lanes);
  // A block of weights may be too short for the wider vectors.
  if (!body)
    body = ProductBody::match(op, kAVX2Lanes);
  if (!body)
    return failure();
  rewriter.setInsertionPoint(op);
  DotProductEmitter(rewriter, *body, processor).emit();
  rewriter.eraseOp(op);
  return success();
}
