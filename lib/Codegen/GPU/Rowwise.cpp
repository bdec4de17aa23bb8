//===- Rowwise.cpp - Copy, encode, map and combine kernels ----------------===//
//
// These are bound by memory. Each thread makes one piece of one output row, as
// wide as the rows' alignment allows.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/ScalarMath.h"

#include <numeric>

using namespace mlir;
using namespace mlir::moegpu;
using moe::getWidth;
using Values = KernelBuilder::Values;

namespace {
struct Piece {
  Int row;
  Int column;
  int64_t length;
};
} // namespace

constexpr int kThreads = 128;

static int64_t getPieceLength(Value buffer) {
  return std::gcd(getWidth(buffer), int64_t{kVectorElements});
}

/// Has a thread for each piece of `output`. `body` must await the inputs.
static Kernel forEachPiece(KernelBuilder &b, StringRef name, Value output,
                           int64_t length,
                           const std::function<void(const Piece &)> &body) {
  int64_t piecesPerRow = getWidth(output) / length;
  Int pieces = b.rowCount(output) * piecesPerRow;
  auto emitBody = [=, &b] {
    Int index = b.blockId().toIndex() * kThreads + b.threadId().toIndex();
    b.when(index < pieces, [&] {
      body({index / piecesPerRow, index % piecesPerRow * length, length});
    });
  };
  return {name.str(), pieces.ceilDiv(kThreads), kThreads, /*sharedBytes=*/0,
          emitBody};
}

/// Loads what an elementwise input holds for `piece`, broadcast if need be.
static Value loadInput(KernelBuilder &b, Value input, const Piece &piece) {
  if (cast<MemRefType>(input.getType()).getRank() == 1)
    return b.loadVector(piece.length, input, piece.column);
  if (getWidth(input) > 1)
    return b.loadVector(piece.length, input, {piece.row, piece.column});
  return vector::BroadcastOp::create(
      b, VectorType::get(piece.length, getElementTypeOrSelf(input)),
      b.load(input, {piece.row, b.index(0)}));
}

/// Applies `body` to each element of the vectors, and stores the results.
static void mapAndStore(KernelBuilder &b, Region &body, ArrayRef<Value> vectors,
                        Value output, const Piece &piece) {
  Values results;
  for (int64_t i = 0; i < piece.length; ++i) {
    Values arguments = llvm::map_to_vector(vectors, [&](Value vector) {
      return moe::convertFloat(b, vector::ExtractOp::create(b, vector, i),
                               b.getF32Type());
    });
    results.push_back(moe::cloneScalarBody(b, body, arguments));
  }
  Value result = vector::FromElementsOp::create(
      b, VectorType::get(piece.length, b.getF32Type()), results);
  b.storeVector(moe::convertFloat(b, result, getElementTypeOrSelf(output)),
                output, {piece.row, piece.column});
}

//===----------------------------------------------------------------------===//
// Copy and scatter
//===----------------------------------------------------------------------===//

Value moegpu::asMatrix(KernelBuilder &b, Value buffer) {
  if (cast<MemRefType>(buffer.getType()).getRank() == 2)
    return buffer;
  return memref::CollapseShapeOp::create(
      b, buffer, ArrayRef<ReassociationIndices>{{0, 1}, {2}});
}

Kernels moegpu::createKernels(KernelBuilder &b, CopyOp op) {
  Value input = asMatrix(b, op.getInput());
  Value output = asMatrix(b, op.getOutput());
  int64_t length = std::gcd(
      std::gcd(getWidth(input), getWidth(output)),
      kVectorBytes * 8 / getElementTypeOrSelf(input).getIntOrFloatBitWidth());
  auto body = [=, &b](const Piece &piece) mutable {
    AwaitInputsOp::create(b);
    Int row =
        op.getSources() ? b(b.load(op.getSources(), piece.row)) : piece.row;
    Value values = b.whenOr(
        piece.column < getWidth(input),
        [&] { return b.loadVector(length, input, {row, piece.column}); },
        b.zero(VectorType::get(length, getElementTypeOrSelf(input))));
    b.storeVector(values, output, {piece.row, piece.column});
  };
  return {forEachPiece(b, "copy", output, length, body)};
}

Kernels moegpu::createKernels(KernelBuilder &b, ScatterOp op) {
  Value output = op.getOutput();
  int64_t topK = getWidth(op.getPositions());
  // The output has a row for each slot, so its pieces also number theirs.
  auto body = [=, &b](const Piece &piece) mutable {
    AwaitInputsOp::create(b);
    Int token = piece.row / topK, slot = piece.row % topK;
    Int row = b(b.load(op.getPositions(), {token, slot}));
    b.when(row != -1, [&] {
      Type f32 = b.getF32Type();
      Value values = moe::convertFloat(
          b, b.loadVector(piece.length, op.getInput(), {token, piece.column}),
          f32);
      Value weight = vector::BroadcastOp::create(
          b, values.getType(),
          moe::convertFloat(b, b.load(op.getWeights(), {token, slot}), f32));
      values = arith::MulFOp::create(b, weight, values);
      b.storeVector(moe::convertFloat(b, values, getElementTypeOrSelf(output)),
                    output, {row, piece.column});
    });
  };
  return {forEachPiece(b, "scatter", output, getPieceLength(output), body)};
}

//===----------------------------------------------------------------------===//
// Encode
//===----------------------------------------------------------------------===//

Kernels moegpu::createKernels(KernelBuilder &b, EncodeOp op) {
  // A thread takes a piece of several rows, to have that many loads in flight.
  constexpr int64_t kRows = 4;
  RowEncodingAttr encoding = op.getEncoding();
  int64_t piecesPerRow = encoding.getPaddedWidth() / kVectorElements;
  Int rows = b.rowCount(op.getOutput());
  Int blocks = (rows.ceilDiv(kRows) * piecesPerRow).ceilDiv(kThreads);
  auto body = [=, &b]() mutable {
    if (op.getEarly())
      StartNextOp::create(b);
    AwaitInputsOp::create(b);
    // Whole warps encode together, so a thread without a piece repeats one.
    Int index = b.blockId().toIndex() * kThreads + b.threadId().toIndex();
    Int row = index / piecesPerRow * kRows;
    Int column = index % piecesPerRow * kVectorElements;
    Value scale = op.getScale() ? b.load(op.getScale(), b.i32(0)) : Value();
    Values pieces;
    for (int64_t i = 0; i < kRows; ++i)
      pieces.push_back(
          b.loadVector(kVectorElements, op.getInput(),
                       {(row + i).min(rows - 1),
                        column.min(encoding.getWidth() - kVectorElements)}));
    for (Value piece : pieces) {
      StoreEncodedOp::create(b, piece, scale, op.getOutput(), row.toI32(),
                             column.toI32(), row < rows, encoding);
      row = row + 1;
    }
  };
  return {{"encode", blocks, kThreads, /*sharedBytes=*/0, body}};
}

//===----------------------------------------------------------------------===//
// Map
//===----------------------------------------------------------------------===//

static Values loadGateAndUp(KernelBuilder &b, Value input, moe::Gating gating,
                            Piece piece) {
  if (gating == moe::Gating::Stacked) {
    Value gate = loadInput(b, input, piece);
    piece.column = piece.column + getWidth(input) / 2;
    return {gate, loadInput(b, input, piece)};
  }
  Value pairs =
      loadInput(b, input, {piece.row, piece.column * 2, 2 * piece.length});
  return vector::DeinterleaveOp::create(b, pairs).getResults();
}

Kernels moegpu::createKernels(KernelBuilder &b, MapOp op) {
  Value output = op.getOutput();
  auto body = [=, &b](const Piece &piece) mutable {
    AwaitInputsOp::create(b);
    Values vectors;
    for (Value input : op.getInputs()) {
      if (countArguments(input, op.getGating(), getWidth(output)) == 2)
        vectors.append(loadGateAndUp(b, input, *op.getGating(), piece));
      else
        vectors.push_back(loadInput(b, input, piece));
    }
    mapAndStore(b, op.getBody(), vectors, output, piece);
  };
  return {forEachPiece(b, "map", output, getPieceLength(output), body)};
}

//===----------------------------------------------------------------------===//
// Any function of a row
//===----------------------------------------------------------------------===//

static Int countRows(KernelBuilder &b, RowwiseOp op) {
  Value output = op.getOutputs().front();
  return RowwiseOp::hasRowDimension(output) ? b.rowCount(output) : b.index(1);
}

void moegpu::emitRow(KernelBuilder &b, RowwiseOp op, Int row, Int thread) {
  SmallVector<Value> arguments = {row.toIndex(), thread};
  llvm::append_range(arguments, op.getOutputs());
  llvm::append_range(arguments, op.getInputs());
  IRMapping mapping;
  mapping.map(op.getBody().getArguments(), arguments);
  b.when(row.toIndex() < countRows(b, op), [&] {
    for (Operation &step : op.getBody().front())
      b.clone(step, mapping);
  });
}

Kernels moegpu::createKernels(KernelBuilder &b, RowwiseOp op) {
  // A warp that has a row to itself needs no block for it.
  int own = static_cast<int>(op.getThreads());
  int threads = op.isWarpwise() ? kThreads : own, rowsPerBlock = threads / own;
  auto body = [=, &b] {
    AwaitInputsOp::create(b);
    emitRow(b, op, b.blockId() * rowsPerBlock + b.broadcast(b.threadId() / own),
            b.threadId() % own);
  };
  // Without a bound, ptxas would rather spill than lose a resident block.
  return {{"rowwise", countRows(b, op).ceilDiv(rowsPerBlock), threads,
           static_cast<int>(op.getSharedBytes()), body, /*residentBlocks=*/1}};
}

//===----------------------------------------------------------------------===//
// Combine
//===----------------------------------------------------------------------===//

/// Loads a piece of each row, or zeros for a slot that has none.
static Values loadRows(KernelBuilder &b, CombineOp op, const Piece &piece,
                       ArrayRef<Value> positions, Int hasAll) {
  Value noRow =
      b.zero(VectorType::get(piece.length, getElementTypeOrSelf(op.getRows())));
  auto loadAll = [&](bool guarded) {
    return [&, guarded](OpBuilder &, Location) {
      Values rows = llvm::map_to_vector(positions, [&](Value position) {
        auto load = [&] {
          return b.loadVector(piece.length, op.getRows(),
                              {b(position), piece.column});
        };
        return guarded ? b.whenOr(b(position) != -1, load, noRow) : load();
      });
      scf::YieldOp::create(b, rows);
    };
  };
  // Only without guards does ptxas issue all the loads before it uses any.
  return scf::IfOp::create(b, hasAll, loadAll(false), loadAll(true))
      .getResults();
}

/// Adds `count` slots, from `first` on, to `sum`.
static Value addSlots(KernelBuilder &b, CombineOp op, const Piece &piece,
                      Int first, int64_t count, Value sum) {
  Type f32 = b.getF32Type();
  Values positions, weights;
  Int highest = b.i32(0);
  for (int64_t i = 0; i < count; ++i) {
    positions.push_back(b.load(op.getPositions(), {piece.row, first + i}));
    highest = highest.max(b(positions.back()));
    weights.push_back(op.getWeights()
                          ? b.load(op.getWeights(), {piece.row, first + i})
                          : arith::ConstantOp::create(b, b.getF32FloatAttr(1)));
  }
  if (op.getPrologue())
    AwaitInputsOp::create(b);

  Values rows = loadRows(b, op, piece, positions, highest != -1);
  for (auto [position, weight, row] : llvm::zip(positions, weights, rows)) {
    Value factor = arith::SelectOp::create(
        b, b(position) != -1, moe::convertFloat(b, weight, f32), b.zero(f32));
    factor = vector::BroadcastOp::create(b, sum.getType(), factor);
    sum = math::FmaOp::create(b, factor, moe::convertFloat(b, row, f32), sum);
  }
  return sum;
}

Kernels moegpu::createKernels(KernelBuilder &b, CombineOp op) {
  constexpr int64_t kSlotsInFlight = 8;
  int64_t topK = getWidth(op.getPositions());
  int64_t rest = topK % kSlotsInFlight;
  Value output = op.getOutput();
  auto body = [=, &b](const Piece &piece) mutable {
    if (!op.getPrologue())
      AwaitInputsOp::create(b);
    Value sum = b.zero(VectorType::get(piece.length, b.getF32Type()));
    sum = b.fold(b.i32(0), topK - rest, kSlotsInFlight, sum,
                 [&](Int slot, ValueRange sum) {
                   return Values{
                       addSlots(b, op, piece, slot, kSlotsInFlight, sum[0])};
                 })
              .front();
    if (rest != 0)
      sum = addSlots(b, op, piece, b.i32(topK - rest), rest, sum);

    Values vectors{sum};
    for (Value input : op.getInputs())
      vectors.push_back(loadInput(b, input, piece));
    mapAndStore(b, op.getBody(), vectors, output, piece);
  };
  return {forEachPiece(b, "combine", output, getPieceLength(output), body)};
}
