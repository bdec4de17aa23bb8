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
  StoreLowering(TileBuilder &b, StoreOp op, Operands<StoreOp> operands)
      : b(b), op(op), ring(getRing(b, op, operands)), blocks(operands.getAcc()),
        output(operands.getOutput().front()),
        element(op.getOutput().getType().getElementType()),
        row(b(operands.getRow().front())),
        // If LLVM saw that a narrow output leaves some sums unused, ptxas would
        // break up their registers and serialise the mma.
        column(b.broadcast(b(operands.getColumn().front()))),
        count(b(operands.getCount().front())),
        warp(b.warpId() % kWarpsPerGroup), consumer(b.consumerId()),
        stripsPerBlock(op.isGated() ? 1 : 2),
        strips(blocks.size() * stripsPerBlock) {}

  void build();

private:
  Int getStripColumn(int strip);
  Value computePair(int strip, int firstRow);
  void storeDirectly(int firstRow, int rows);
  void synchronizeConsumer();
  void stage(Value buffer, int firstRow, int rows);
  void drain(Value buffer, int firstRow, int rows);

  TileBuilder &b;
  StoreOp op;
  Ring ring;
  ValueRange blocks;
  Value output;
  Type element;
  Int row, column, count, warp, consumer;
  int stripsPerBlock, strips;
};
} // namespace

/// Returns the first column of one of this warp's strips, within the slab.
Int StoreLowering::getStripColumn(int strip) {
  Int earlier = (warp + int64_t{strip / stripsPerBlock} * kWarpsPerGroup) *
                stripsPerBlock;
  return (earlier + strip % stripsPerBlock) * kFragmentSize;
}

/// Returns this lane's two results of the strip's fragment at `firstRow`.
Value StoreLowering::computePair(int strip, int firstRow) {
  Value block = blocks[strip / stripsPerBlock];
  int first = firstRow / kFragmentSize * 4 + strip % stripsPerBlock * 2;
  SmallVector<Value> pair;
  for (int index : {first, first + 1}) {
    SmallVector<Value> sums{LLVM::ExtractValueOp::create(b, block, index)};
    if (op.isGated())
      sums.push_back(LLVM::ExtractValueOp::create(b, block, index + 2));
    pair.push_back(moe::cloneScalarBody(b, op.getBody(), sums));
  }
  return moe::convertFloat(b,
                           vector::FromElementsOp::create(
                               b, VectorType::get(2, b.getF32Type()), pair),
                           element);
}

void StoreLowering::storeDirectly(int firstRow, int rows) {
  for (int strip = 0; strip < strips; ++strip) {
    Int own = column + getStripColumn(strip) + b.laneId() / 4;
    Int isInside = own < moe::getWidth(output);
    for (int top = firstRow; top < firstRow + rows; top += kFragmentSize) {
      Value pair = computePair(strip, top);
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

void StoreLowering::synchronizeConsumer() {
  // Barrier 0 is the whole block's.
  NVVM::BarrierOp::create(b, Type(), consumer + 1, b.i32(kWarpgroupSize),
                          /*reductionOp=*/nullptr,
                          /*reductionPredicate=*/Value());
}

/// Writes the results for some rows into `buffer`, the right way round.
void StoreLowering::stage(Value buffer, int firstRow, int rows) {
  Value line = b.offset(buffer, b.laneId() % rows * ring.layout.stagingPitch);
  for (int strip = 0; strip < strips; ++strip) {
    SmallVector<Value> fragments;
    for (int top = firstRow; top < firstRow + rows; top += kFragmentSize)
      fragments.push_back(
          LLVM::BitcastOp::create(b, b.getI32Type(), computePair(strip, top)));
    NVVM::StMatrixOp::create(
        b, b.offset(line, getStripColumn(strip) * kElementBytes), fragments,
        NVVM::MMALayout::col,
        b.getAttr<NVVM::LdStMatrixShapeAttr>(kFragmentSize, kFragmentSize),
        NVVM::LdStMatrixEltType::B16);
  }
}

/// Copies `buffer` to the output in whole vectors. TMA could not stop at the
/// tile's last row, beyond which lie another expert's.
void StoreLowering::drain(Value buffer, int firstRow, int rows) {
  int vectorsPerRow = ring.type.getStagedColumns() / kVectorElements;
  int rowsPerPass = kWarpgroupSize / vectorsPerRow;
  Int thread = b.threadId() % kWarpgroupSize;
  Int own = thread % vectorsPerRow * kVectorElements;
  Int isInside =
      (column + own < moe::getWidth(output)) & (thread / vectorsPerRow < rows);
  auto [matrix, pitch] = b.addressMatrix(output);
  Value target =
      b.offset(matrix, (row + thread / vectorsPerRow).toI64() * pitch +
                           (column + own).toI64() * kElementBytes);

  auto type = VectorType::get(kVectorBytes / 4, b.getI32Type());
  SmallVector<Value> vectors;
  for (int top = 0; top < rows; top += rowsPerPass) {
    Int inBuffer = (thread / vectorsPerRow + top) % rows;
    vectors.push_back(LLVM::LoadOp::create(
        b, type,
        b.offset(buffer,
                 inBuffer * ring.layout.stagingPitch + own * kElementBytes),
        kVectorBytes));
  }
  int top = firstRow;
  for (Value vector : vectors) {
    Value address = b.offset(target, pitch * top);
    b.when(isInside & (thread / vectorsPerRow + top < count),
           [&] { LLVM::StoreOp::create(b, vector, address, kVectorBytes); });
    top += rowsPerPass;
  }
}

void StoreLowering::build() {
  bool staged = ring.type.getStagedColumns() != 0;
  int rows = ring.layout.stagedRows;
  // The two buffers alternate, so one barrier a round keeps a round's writes
  // behind the reads of the round before last. This one covers the last tile's.
  if (staged)
    synchronizeConsumer();
  for (int top = 0; top < op.getAcc().getType().getRows(); top += rows) {
    b.when(count > top, [&] {
      if (!staged)
        return storeDirectly(top, rows);
      Value buffer = ring.stagingBuffer(consumer, top / rows % 2);
      stage(buffer, top, rows);
      synchronizeConsumer();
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
