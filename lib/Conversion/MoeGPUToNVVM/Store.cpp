//===- Store.cpp - From accumulators to memory ----------------------------===//
//
// The sums are transposed with respect to the output. In a fragment of 8 x 8,
// lane l holds output column l / 4 of the rows 2 * (l % 4) and the next. For
// each 64 weight rows, a warp has a *strip* of such fragments for 8 weight rows
// and another for the next 8. Gating makes one strip of the two.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "moe/Dialect/Moe/Utils/ScalarMath.h"

using namespace mlir;
using namespace mlir::moegpu;

namespace {
class StoreLowering {
public:
  StoreLowering(TileBuilder &b, StoreOp op, Operands<StoreOp> operands);
  void build();

private:
  Value getSum(int weightRow, int index);
  Value computePair(int weightRow, int firstRow);
  void storeDirectly(int firstRow, int rows);
  void synchronizeTeam();
  void stage(Value buffer, int firstRow, int rows);
  void drain(Value buffer, int firstRow, int rows);

  TileBuilder &b;
  StoreOp op;
  Operands<StoreOp> operands;
  Ring ring;
  Value output;
  Type element;
  Int row, column, count;
  /// The consumers that stage their slabs side by side, and where this one's
  /// columns start among theirs.
  Int team, columnInTeam;
  int teamThreads;
  /// The first of this thread's weight rows for each strip, and its column.
  SmallVector<std::pair<int, Int>> strips;
};
} // namespace

StoreLowering::StoreLowering(TileBuilder &b, StoreOp op,
                             Operands<StoreOp> operands)
    : b(b), op(op), operands(operands), ring(getRing(b, op, operands)),
      output(operands.getOutput().front()),
      element(op.getQuantization() ? op.getQuantization()->getElement()
                                   : op.getOutput().getType().getElementType()),
      row(b(operands.getRow().front())),
      // If LLVM saw that a narrow output leaves some sums unused, ptxas would
      // break up their registers and serialise the mma.
      column(b.broadcast(b(operands.getColumn().front()))),
      count(b(operands.getCount().front())),
      team(b.consumerId() / ring.type.getTeam()),
      columnInTeam(b.consumerId() % ring.type.getTeam() *
                   ring.type.getStagedColumns()),
      teamThreads(ring.type.getTeam() * kWarpgroupSize) {
  int weightRows = op.getAcc().getType().getWeightRowsPerThread();
  for (int first = 0; first < weightRows; first += op.isGated() ? 2 : 1)
    strips.emplace_back(first, b.getStripColumn(first, op.isGated()));
}

/// Returns the sum of one of this thread's weight rows and its n-th row.
Value StoreLowering::getSum(int weightRow, int index) {
  Value sum = LLVM::ExtractValueOp::create(b, operands.getAcc()[weightRow / 2],
                                           index / 2 * 4 + weightRow % 2 * 2 +
                                               index % 2);
  if (op.getBias().empty())
    return sum;
  return arith::AddFOp::create(b, sum, operands.getBias()[weightRow].front());
}

/// Returns this lane's two results of the fragment at `firstRow`.
Value StoreLowering::computePair(int weightRow, int firstRow) {
  int first = firstRow / kFragmentSize * 2;
  SmallVector<Value> pair;
  for (int index : {first, first + 1}) {
    SmallVector<Value> sums{getSum(weightRow, index)};
    if (op.isGated())
      sums.push_back(getSum(weightRow + 1, index));
    pair.push_back(moe::cloneScalarBody(b, op.getBody(), sums));
  }
  return moe::convertFloat(b,
                           vector::FromElementsOp::create(
                               b, VectorType::get(2, b.getF32Type()), pair),
                           element);
}

void StoreLowering::storeDirectly(int firstRow, int rows) {
  for (auto [weightRow, stripColumn] : strips) {
    Int own = column + stripColumn + b.laneId() / 4;
    Int isInside = own < moe::getWidth(output);
    for (int top = firstRow; top < firstRow + rows; top += kFragmentSize) {
      Value pair = computePair(weightRow, top);
      for (int i = 0; i < 2; ++i) {
        Int inTile = b.laneId() % 4 * 2 + (top + i);
        b.when(isInside & (inTile < count), [&] {
          b.store(vector::ExtractOp::create(b, pair, i), output,
                  {row + inTile, own});
        });
      }
    }
  }
}

void StoreLowering::synchronizeTeam() {
  // Barrier 0 is the whole block's.
  NVVM::BarrierOp::create(b, Type(), team + 1, b.i32(teamThreads),
                          /*reductionOp=*/nullptr,
                          /*reductionPredicate=*/Value());
}

/// Writes the results for some rows into `buffer`, the right way round.
void StoreLowering::stage(Value buffer, int firstRow, int rows) {
  Value line = b.offset(buffer, b.laneId() % rows * ring.layout.stagingPitch);
  for (auto [weightRow, stripColumn] : strips) {
    SmallVector<Value> fragments;
    for (int top = firstRow; top < firstRow + rows; top += kFragmentSize)
      fragments.push_back(LLVM::BitcastOp::create(b, b.getI32Type(),
                                                  computePair(weightRow, top)));
    NVVM::StMatrixOp::create(
        b, b.offset(line, (columnInTeam + stripColumn) * kElementBytes),
        fragments, NVVM::MMALayout::col,
        b.getAttr<NVVM::LdStMatrixShapeAttr>(kFragmentSize, kFragmentSize),
        NVVM::LdStMatrixEltType::B16);
  }
}

/// Copies `buffer` to the output in whole vectors. TMA could not stop at the
/// tile's last row, beyond which lie another expert's.
void StoreLowering::drain(Value buffer, int firstRow, int rows) {
  int vectorsPerRow =
      ring.type.getTeam() * ring.type.getStagedColumns() / kVectorElements;
  int rowsPerPass = teamThreads / vectorsPerRow;
  Int thread = (b.threadId() - kWarpgroupSize) % teamThreads;
  Int ownRow = thread / vectorsPerRow;
  Int inTeam = thread % vectorsPerRow * kVectorElements;
  Int ownColumn = column - columnInTeam + inTeam;

  auto type = VectorType::get(kVectorBytes / 4, b.getI32Type());
  SmallVector<Value> vectors;
  for (int top = 0; top < rows; top += rowsPerPass)
    vectors.push_back(b.loadShared(
        type,
        b.offset(buffer, (ownRow + top) % rows * ring.layout.stagingPitch +
                             inTeam * kElementBytes)));

  auto [matrix, pitch] = b.addressMatrix(output);
  Value target = b.offset(matrix, (row + ownRow).toI64() * pitch +
                                      ownColumn.toI64() * kElementBytes);
  int top = firstRow;
  for (Value vector : vectors) {
    Int isInside = (ownRow < rows) & (ownRow + top < count);
    if (QuantizationAttr quantization = op.getQuantizationAttr()) {
      StoreQuantizedOp::create(
          b,
          LLVM::BitcastOp::create(b, VectorType::get(kVectorElements, element),
                                  vector),
          op.getScale() ? operands.getScale().front() : Value(), output,
          row + ownRow + top, ownColumn, isInside, quantization);
    } else {
      Value address = b.offset(target, pitch * top);
      b.when(isInside & (ownColumn < moe::getWidth(output)),
             [&] { LLVM::StoreOp::create(b, vector, address, kVectorBytes); });
    }
    top += rowsPerPass;
  }
}

void StoreLowering::build() {
  bool staged = ring.type.getStagedColumns() != 0;
  int rows = ring.layout.stagedRows;
  // The two buffers alternate, so one barrier a round keeps a round's writes
  // behind the reads of the round before last. This one covers the last tile's.
  if (staged)
    synchronizeTeam();
  for (int top = 0; top < op.getAcc().getType().getRows(); top += rows) {
    b.when(count > top, [&] {
      if (!staged)
        return storeDirectly(top, rows);
      Value buffer = ring.stagingBuffer(team, top / rows % 2);
      stage(buffer, top, rows);
      synchronizeTeam();
      drain(buffer, top, rows);
    });
  }
}

static Replacement lowerStore(TileBuilder &b, StoreOp op,
                              Operands<StoreOp> operands) {
  StoreLowering(b, op, operands).build();
  return {};
}

void moegpu::populateStorePatterns(RewritePatternSet &patterns,
                                   const TypeConverter &converter) {
  addLowering(patterns, converter, lowerStore);
}
