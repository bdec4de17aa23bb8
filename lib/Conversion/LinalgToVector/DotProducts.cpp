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
#include "TileProducts.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Dialect/X86Vector/X86VectorDialect.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/KernelBuilder.h"
#include "llvm/ADT/SmallVectorExtras.h"

using namespace mlir;
using namespace mlir::moe;
using moegpu::Int;

static constexpr int64_t kRowsAhead = 16;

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
        takesPairs(processor.hasBF16Dot && body.multipliesPairs()),
        scale(hasAVX512 && !takesPairs ? body.factorOutScale() : Value()),
        takesTwoVectors(hasAVX512 && isAlongDepth && body.terms.size() == 1 &&
                        !takesPairs && getWeightBits() == 8 &&
                        body.blockDepth % (2 * body.lanes) == 0),
        sizes(getTileSizes()) {}

  void emit();

private:
  /// The first indices of a tile's vectors, which are listed column by column.
  struct Tile {
    SmallVector<Value> rows, columns;
    int64_t lanes;
  };

  int64_t getWeightBits() const {
    return getElementTypeOrSelf(body.weights).getIntOrFloatBitWidth();
  }
  Value createZeros(int64_t lanes) {
    return arith::ConstantOp::create(
        b, b.getZeroAttr(VectorType::get(lanes, b.getF32Type())));
  }
  int64_t getStride() const {
    return takesPairs || takesTwoVectors ? 2 * body.lanes : body.lanes;
  }
  TileSizes getTileSizes();
  void forEachRun(Value count, ArrayRef<int64_t> lengths,
                  function_ref<void(ValueRange)> emitRun);
  Value multiplyAndAdd(Value lhs, Value rhs, Value sum);
  SmallVector<Value>
  addBlock(const Tile &tile, SmallVector<Value> sums, Value block,
           function_ref<SmallVector<Value>(ValueRange)> sumBlock);
  SmallVector<Value> accumulate(const Tile &tile, SmallVector<Value> sums,
                                Value block, Value k, int64_t lanes);
  SmallVector<Value> getColumnsToPrefetch(const Tile &tile);
  void prefetch(Value row, Value column);
  SmallVector<Value> addLanes(SmallVector<Value> sums);
  void addToResult(Value sums, ValueRange indices);
  SmallVector<Value> sumTile(const Tile &tile);
  void emitTile(const Tile &tile);

  moegpu::KernelBuilder b;
  ProductBody &body;
  Value result;
  int64_t depth;
  bool isAlongDepth, hasAVX512;
  /// Whether a lane adds two products of bf16 values in one step.
  bool takesPairs;
  /// What multiplies each block's sums, or null.
  Value scale;
  /// Whether a step decodes two vectors of weights, whose bits fill one.
  bool takesTwoVectors;
  TileSizes sizes;
};

} // namespace

TileSizes DotProductEmitter::getTileSizes() {
  SmallVector<int64_t> rows = {3, 2, 1};
  // A weight that takes work to decode should serve many rows.
  bool decodes = getWeightBits() == 8;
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
  Value begin = b.index(0);
  for (int64_t length : lengths) {
    Value step = b.index(length);
    Value left = b.createOrFold<arith::SubIOp>(count, begin);
    Value end = b.createOrFold<arith::SubIOp>(
        count, b.createOrFold<arith::RemUIOp>(left, step));
    auto loop = scf::ForOp::create(b, begin, end, step);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    SmallVector<Value> run;
    for (int64_t i = 0; i < length; ++i)
      run.push_back(
          b.createOrFold<arith::AddIOp>(loop.getInductionVar(), b.index(i)));
    emitRun(run);
    begin = end;
  }
}

/// The factors may be several times as long as `sum`.
Value DotProductEmitter::multiplyAndAdd(Value lhs, Value rhs, Value sum) {
  int64_t lanes = cast<VectorType>(sum.getType()).getNumElements();
  for (int64_t first = 0;
       first < cast<VectorType>(lhs.getType()).getNumElements();
       first += lanes) {
    auto slice = [&](Value factor) {
      return b.createOrFold<vector::ExtractStridedSliceOp>(
          factor, ArrayRef(first), ArrayRef(lanes), ArrayRef<int64_t>{1});
    };
    sum = vector::FMAOp::create(b, slice(lhs), slice(rhs), sum);
  }
  return sum;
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
          sum = multiplyAndAdd(value, passing, sum);
      }
    }
  }
  return sums;
}

/// Adds to `sums` what `sumBlock` adds to its argument, times any scale.
SmallVector<Value> DotProductEmitter::addBlock(
    const Tile &tile, SmallVector<Value> sums, Value block,
    function_ref<SmallVector<Value>(ValueRange)> sumBlock) {
  if (!scale)
    return sumBlock(sums);
  SmallVector<Value> own =
      sumBlock(SmallVector<Value>(sums.size(), createZeros(tile.lanes)));
  for (auto [i, sum] : llvm::enumerate(sums)) {
    ProductBody::Point point = {
        {nullptr, tile.columns[i / tile.rows.size()], block},
        tile.lanes,
        block};
    sum = vector::FMAOp::create(b, own[i], body.evaluate(b, scale, point), sum);
  }
  return sums;
}

/// Returns later rows of the weights, in different pages: the processor runs
/// ahead in one stream for each page. Several of the largest tiles share that
/// work.
SmallVector<Value> DotProductEmitter::getColumnsToPrefetch(const Tile &tile) {
  if (!isAlongDepth || (!hasAVX512 && tile.rows.size() > 1))
    return {};
  constexpr int64_t kPageBits = int64_t{4096} * 8;
  int64_t width = tile.columns.size(), count = width;
  int64_t perPage = std::clamp<int64_t>(
      kPageBits / getWeightBits() / std::max<int64_t>(depth, 1), 1, 4);
  Int run = b(tile.columns.front()) / width;
  Int first = (run / perPage + 1) * (perPage * width) + run % perPage;
  if (width > 1 &&
      static_cast<int64_t>(tile.rows.size()) == sizes.rows.front()) {
    count /= 2;
    first = first +
            b(tile.rows.front()) / sizes.rows.front() % 2 * (count * perPage);
  }
  Int last = b.rowCount(body.weights) - 1;
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t i) -> Value {
    return (first + i * perPage).min(last);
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
  Value end = isAlongDepth ? b.index(depth - tail)
                           : b.createOrFold<memref::DimOp>(body.weights, 0);
  auto sumSteps = [&](Value block, Value last, ValueRange first) {
    auto emitStep = [&](OpBuilder &, Location, Value k, ValueRange partial) {
      for (Value column : upcoming)
        prefetch(column, k);
      // The processor does not foresee a walk down the rows of a wide matrix.
      if (!isAlongDepth) {
        Int ahead = (b(k) + kRowsAhead).min(b(end) - 1);
        prefetch(ahead, tile.columns.front());
        prefetch(ahead, tile.columns.back());
      }
      scf::YieldOp::create(b, accumulate(tile, partial, block, k,
                                         isAlongDepth ? stride : tile.lanes));
    };
    return scf::ForOp::create(b, block, last, b.index(stride), first, emitStep)
        .getResults();
  };
  if (ShapedType::isDynamic(depth))
    return sumSteps(b.index(0), end, sums);
  // What depends on a block's scales alone is hoisted out of the inner loop.
  int64_t blockDepth =
      body.blockDepth ? body.blockDepth : std::max<int64_t>(depth, 1);
  auto emitBlock = [&](OpBuilder &, Location, Value block, ValueRange partial) {
    Int last = b(block) + blockDepth;
    if ((depth - tail) % blockDepth != 0)
      last = last.min(b(end));
    auto sumBlock = [&](ValueRange first) -> SmallVector<Value> {
      return sumSteps(block, last, first);
    };
    scf::YieldOp::create(b, addBlock(tile, partial, block, sumBlock));
  };
  sums = scf::ForOp::create(b, b.index(0), end, b.index(blockDepth), sums,
                            emitBlock)
             .getResults();
  if (tail == 0)
    return sums;
  return addBlock(tile, sums, end, [&](ValueRange first) {
    return accumulate(tile, first, end, end, tail);
  });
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
  if (processor.hasAMX && fitsTiles(*body))
    emitTileProducts(rewriter, *body);
  else
    DotProductEmitter(rewriter, *body, processor).emit();
  rewriter.eraseOp(op);
  return success();
}
