//===- DotProducts.cpp - The matrix product's inner kernel ----------------===//
//
// Both inputs run along K, so each element of the result is a dot product with
// a vector of partial sums. A tile of them shares its loads. Every element is
// summed in the same order whatever tile it falls in, which is what makes a
// token's bits independent of its batch.
//
//===----------------------------------------------------------------------===//

#include "DotProducts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/Moe/Utils/ScalarMath.h"
#include "llvm/ADT/SmallVectorExtras.h"

using namespace mlir;
using namespace mlir::moe;

/// Tile sizes, each for what the one before leaves over. The largest tile's 12
/// sums leave 4 of the 16 registers for operands.
static constexpr int64_t kTileRows[] = {3, 2, 1};
static constexpr int64_t kTileColumns[] = {4, 1};

namespace {

class DotProductEmitter {
public:
  DotProductEmitter(OpBuilder &builder, linalg::MatmulOp op)
      : b(op.getLoc(), builder), input(op.getInputs()[0]),
        weights(op.getInputs()[1]), result(op.getOutputs()[0]),
        depth(op.getStaticLoopRanges().back()),
        sumType(VectorType::get(kLanes, b.getF32Type())) {}

  void emit();

private:
  /// The indices of a tile's elements. Its sums are listed column by column.
  struct Tile {
    ValueRange rows, columns;
  };

  Value index(int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  }
  void forEachRun(Value count, ArrayRef<int64_t> lengths,
                  function_ref<void(ValueRange)> body);
  Value load(Value matrix, Value row, Value k, int64_t count);
  SmallVector<Value> accumulate(Tile tile, ValueRange sums, Value k,
                                int64_t count);
  SmallVector<Value> getColumnsToPrefetch(Tile tile);
  Value addLanes(Value sums);
  void emitTile(Tile tile);

  ImplicitLocOpBuilder b;
  Value input, weights, result;
  int64_t depth;
  VectorType sumType;
};

} // namespace

/// Covers [0, count) with runs of consecutive indices, longest first.
void DotProductEmitter::forEachRun(Value count, ArrayRef<int64_t> lengths,
                                   function_ref<void(ValueRange)> body) {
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
    body(run);
    begin = end;
  }
}

/// Loads `count` elements as f32, with zeros in the remaining lanes.
Value DotProductEmitter::load(Value matrix, Value row, Value k, int64_t count) {
  auto type = VectorType::get(count, getElementTypeOrSelf(matrix));
  Value values = vector::LoadOp::create(b, type, matrix, ValueRange{row, k});
  values = convertFloat(b, values, b.getF32Type());
  if (count == kLanes)
    return values;
  Value zeros = arith::ConstantOp::create(b, b.getZeroAttr(sumType));
  return vector::InsertStridedSliceOp::create(
      b, values, zeros, ArrayRef<int64_t>{0}, ArrayRef<int64_t>{1});
}

/// Adds the products of `count` elements from `k` on to `sums`.
SmallVector<Value> DotProductEmitter::accumulate(Tile tile, ValueRange sums,
                                                 Value k, int64_t count) {
  SmallVector<Value> inputs, updated;
  for (Value row : tile.rows)
    inputs.push_back(load(input, row, k, count));
  for (Value column : tile.columns) {
    Value weight = load(weights, column, k, count);
    for (Value value : inputs)
      updated.push_back(
          vector::FMAOp::create(b, value, weight, sums[updated.size()]));
  }
  return updated;
}

/// A tile of one row waits for memory, so it fetches the next run of weights.
SmallVector<Value> DotProductEmitter::getColumnsToPrefetch(Tile tile) {
  if (tile.rows.size() > 1)
    return {};
  Value count = b.createOrFold<memref::DimOp>(weights, 0);
  Value last = b.createOrFold<arith::SubIOp>(count, index(1));
  return llvm::map_to_vector(tile.columns, [&](Value column) -> Value {
    Value next = arith::AddIOp::create(b, column, index(tile.columns.size()));
    return arith::MinUIOp::create(b, next, last);
  });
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

void DotProductEmitter::emitTile(Tile tile) {
  Value zeros = arith::ConstantOp::create(b, b.getZeroAttr(sumType));
  SmallVector<Value> sums(tile.rows.size() * tile.columns.size(), zeros);
  SmallVector<Value> upcoming = getColumnsToPrefetch(tile);
  int64_t tail = depth % kLanes;
  Value begin = index(0), end = index(depth - tail), step = index(kLanes);
  sums = scf::ForOp::create(
             b, begin, end, step, sums,
             [&](OpBuilder &, Location, Value k, ValueRange partial) {
               for (Value column : upcoming)
                 memref::PrefetchOp::create(
                     b, weights, ValueRange{column, k}, /*isWrite=*/false,
                     /*localityHint=*/2, /*isDataCache=*/true);
               scf::YieldOp::create(b, accumulate(tile, partial, k, kLanes));
             })
             .getResults();
  if (tail != 0)
    sums = accumulate(tile, sums, end, tail);

  const Value *sum = sums.begin();
  for (Value column : tile.columns) {
    for (Value row : tile.rows) {
      Value old = memref::LoadOp::create(b, result, ValueRange{row, column});
      Value total = arith::AddFOp::create(b, old, addLanes(*sum++));
      memref::StoreOp::create(b, total, result, ValueRange{row, column});
    }
  }
}

void DotProductEmitter::emit() {
  Value numRows = b.createOrFold<memref::DimOp>(result, 0);
  Value numColumns = b.createOrFold<memref::DimOp>(result, 1);
  // A run of weights comes from memory once, and then serves every row.
  forEachRun(numColumns, kTileColumns, [&](ValueRange columns) {
    forEachRun(numRows, kTileRows,
               [&](ValueRange rows) { emitTile({rows, columns}); });
  });
}

LogicalResult moe::rewriteAsDotProducts(RewriterBase &rewriter,
                                        linalg::MatmulTransposeBOp op) {
  auto isStreamable = [](Value matrix) {
    auto type = cast<MemRefType>(matrix.getType());
    return type.isLastDimUnitStride() &&
           isa<BFloat16Type, Float16Type, Float32Type>(type.getElementType());
  };
  if (!llvm::all_of(op.getInputs(), isStreamable) ||
      !getElementTypeOrSelf(op.getOutputs()[0]).isF32() ||
      ShapedType::isDynamic(op.getStaticLoopRanges().back()))
    return failure();
  rewriter.setInsertionPoint(op);
  DotProductEmitter(rewriter, op).emit();
  rewriter.eraseOp(op);
  return success();
}
