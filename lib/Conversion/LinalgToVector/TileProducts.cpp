//===- TileProducts.cpp - A product on AMX's tiles ------------------------===//
//
// The weights are the left operand, which AMX takes as it lies. The right one
// has a column of pairs for each activation row, so the rows are transposed on
// the way in, and the sums on the way out. Even one row takes a whole tile, so
// that a token's bits do not depend on its batch.
//
//===----------------------------------------------------------------------===//

#include "TileProducts.h"

#include "mlir/Dialect/AMX/AMXDialect.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "moe/Codegen/Common/KernelBuilder.h"
#include "llvm/ADT/SmallVectorExtras.h"

using namespace mlir;
using namespace mlir::moe;
using moegpu::Int;
using Values = moegpu::KernelBuilder::Values;

/// A tile is a square of 32-bit words, which hold a sum or two factors.
constexpr int64_t kTileSize = 16, kTileDepth = 2 * kTileSize;
/// The last of the eight tile registers holds the rows.
constexpr int64_t kMaxSumTiles = 4, kWeightTiles = 3;
/// Rows are transposed so many steps ahead, since loading a tile waits for the
/// stores that it reads.
constexpr int64_t kStepsAhead = 2, kSlots = 4;

bool moe::fitsTiles(const ProductBody &body) {
  linalg::LinalgOp op = body.op;
  SmallVector<int64_t> sizes = op.getStaticLoopRanges();
  int64_t columns = sizes[ProductBody::kColumn];
  if (!body.multipliesPairs() || body.terms.size() != 1)
    return false;
  auto weight = dyn_cast<BlockArgument>(
      body.terms[0].columnFactor.getDefiningOp()->getOperand(0));
  return weight && weight.getOwner() == op.getBlock() &&
         op.getMatchingOpOperand(weight)->get() == body.weights &&
         columns > 0 && columns <= kMaxSumTiles * kTileSize &&
         columns % kTileSize == 0 && sizes.back() > 0 &&
         sizes.back() % kTileDepth == 0;
}

namespace {
class TileProductEmitter {
public:
  TileProductEmitter(OpBuilder &builder, ProductBody &body);

  void emit();

private:
  Value allocate(int64_t width, Type element);
  void storeTransposed(Values lines, Value buffer, Int slot);
  void stageRows(Int top, Int step);
  void prefetch(Value buffer, Int row, Int column);
  void prefetchWeights(Int step);
  void prefetchResult(Int top);
  Values multiply(Int step, ValueRange sums);
  void addToResult(Int top, ValueRange sums);

  moegpu::KernelBuilder b;
  ProductBody &body;
  Value result;
  Int rows;
  int64_t columns, steps;
  /// Slots for transposed rows, and for sums.
  Value staged, spilled;
};
} // namespace

TileProductEmitter::TileProductEmitter(OpBuilder &builder, ProductBody &body)
    : b(body.op.getLoc(), builder), body(body),
      result(body.op.getDpsInits()[0]), rows(b.rowCount(result)),
      columns(body.op.getStaticLoopRanges()[ProductBody::kColumn]),
      steps(body.op.getStaticLoopRanges().back() / kTileDepth),
      staged(allocate(kTileDepth, b.getBF16Type())),
      spilled(allocate(kTileSize, b.getF32Type())) {}

/// Each task has its own, outside its loops.
Value TileProductEmitter::allocate(int64_t width, Type element) {
  Operation *scope = body.op->getParentOfType<FunctionOpInterface>();
  for (Operation *op = body.op; op; op = op->getParentOp())
    if (isa<scf::ForallOp>(op))
      scope = op;
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(&scope->getRegion(0).front());
  return memref::AllocaOp::create(
      b, MemRefType::get({kSlots, kTileSize, width}, element),
      b.getI64IntegerAttr(kTileSize * sizeof(float)));
}

/// Interleaving the first half of the lines with the second, four times over,
/// transposes their words.
void TileProductEmitter::storeTransposed(Values lines, Value buffer, Int slot) {
  Type type = lines.front().getType();
  SmallVector<int64_t> masks[2];
  for (int64_t lane = 0; lane < kTileSize; ++lane)
    masks[2 * lane / kTileSize].append({lane, lane + kTileSize});
  for (Value &line : lines)
    line = vector::BitCastOp::create(
        b, VectorType::get(kTileSize, b.getI32Type()), line);
  for (int64_t run = 1; run < kTileSize; run *= 2) {
    Values next;
    for (int64_t i = 0; i < kTileSize / 2; ++i)
      for (ArrayRef<int64_t> mask : masks)
        next.push_back(vector::ShuffleOp::create(
            b, lines[i], lines[i + kTileSize / 2], mask));
    lines = next;
  }
  for (auto [index, line] : llvm::enumerate(lines))
    vector::StoreOp::create(b, vector::BitCastOp::create(b, type, line), buffer,
                            ValueRange{slot, b.index(index), b.index(0)});
}

/// What lies past the last row or step repeats that one, and goes unused.
void TileProductEmitter::stageRows(Int top, Int step) {
  Value factor = body.terms[0].rowFactor.getDefiningOp()->getOperand(0);
  Int k = step.min(steps - 1) * kTileDepth;
  Values lines;
  for (int64_t row = 0; row < kTileSize; ++row) {
    ProductBody::Point point = {
        {(top + row).min(rows - 1), nullptr, k}, kTileDepth, nullptr};
    lines.push_back(body.evaluate(b, factor, point));
  }
  storeTransposed(lines, staged, step % kSlots);
}

void TileProductEmitter::prefetch(Value buffer, Int row, Int column) {
  memref::PrefetchOp::create(b, buffer, ValueRange{row, column},
                             /*isWrite=*/false, /*localityHint=*/2,
                             /*isDataCache=*/true);
}

/// The processor follows too few streams. Each step fetches a run of lines for
/// a few weight rows, so that all have theirs when the next run begins.
void TileProductEmitter::prefetchWeights(Int step) {
  constexpr int64_t kRun = 4;
  int64_t height = columns / kRun;
  Int top = step % kRun * height;
  Int left =
      ((step / kRun + 1) * kRun).min(std::max<int64_t>(steps - kRun, 0)) *
      kTileDepth;
  for (int64_t row = 0; row < height; ++row)
    for (int64_t line = 0; line < std::min(kRun, steps); ++line)
      prefetch(body.weights, top + row, left + line * kTileDepth);
}

void TileProductEmitter::prefetchResult(Int top) {
  b.forEach(top, (top + kTileSize).min(rows), 1, [&](Int row) {
    for (int64_t column = 0; column < columns; column += kTileSize)
      prefetch(result, row, b.index(column));
  });
}

Values TileProductEmitter::multiply(Int step, ValueRange sums) {
  auto load = [&](Value buffer, ValueRange indices) -> Value {
    return amx::TileLoadOp::create(
        b, amx::TileType::get({kTileSize, kTileDepth}, b.getBF16Type()), buffer,
        indices);
  };
  Value pairs = load(staged, {step % kSlots, b.index(0), b.index(0)});
  // Tile registers are not renamed, so a load must not wait for the last one's.
  Values weights, next;
  for (auto [index, sum] : llvm::enumerate(sums)) {
    while (weights.size() < std::min(index + kWeightTiles, sums.size()))
      weights.push_back(load(body.weights, {b.index(weights.size() * kTileSize),
                                            step * kTileDepth}));
    next.push_back(
        amx::TileMulFOp::create(b, sum.getType(), weights[index], pairs, sum));
  }
  return next;
}

void TileProductEmitter::addToResult(Int top, ValueRange sums) {
  Value zero = b.index(0);
  for (auto [slot, sum] : llvm::enumerate(sums))
    amx::TileStoreOp::create(b, spilled, ValueRange{b.index(slot), zero, zero},
                             sum);
  auto load = [&](Value buffer, ValueRange indices) -> Value {
    return vector::LoadOp::create(b, VectorType::get(kTileSize, b.getF32Type()),
                                  buffer, indices);
  };
  b.forEach(b(zero), columns / kTileSize, 1, [&](Int slot) {
    storeTransposed(
        llvm::map_to_vector(llvm::seq(kTileSize),
                            [&](int64_t line) {
                              return load(spilled, {slot, b.index(line), zero});
                            }),
        spilled, slot);
    b.forEach(b(zero), (rows - top).min(kTileSize), 1, [&](Int row) {
      Value place[] = {top + row, slot * kTileSize};
      vector::StoreOp::create(
          b,
          arith::AddFOp::create(b, load(result, place),
                                load(spilled, {slot, row, zero})),
          result, place);
    });
  });
}

void TileProductEmitter::emit() {
  b.forEach(b.index(0), rows, kTileSize, [&](Int top) {
    b.forEach(b.index(0), kStepsAhead, 1,
              [&](Int step) { stageRows(top, step); });
    prefetchResult(top);
    Values sums;
    for (int64_t column = 0; column < columns; column += kTileSize)
      sums.push_back(amx::TileZeroOp::create(
          b, amx::TileType::get({kTileSize, kTileSize}, b.getF32Type())));
    addToResult(
        top, b.fold(b.index(0), steps, 1, sums, [&](Int step, ValueRange last) {
          b.when(top == 0, [&] { prefetchWeights(step); });
          Values next = multiply(step, last);
          stageRows(top, step + kStepsAhead);
          return next;
        }));
  });
}

void moe::emitTileProducts(OpBuilder &builder, ProductBody &body) {
  TileProductEmitter(builder, body).emit();
}
