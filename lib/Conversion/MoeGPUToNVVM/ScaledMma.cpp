//===- ScaledMma.cpp - Multiplying e4m3, group by group -------------------===//
//
// A consumer waits for each group's sums before it scales them. Meanwhile, the
// tensor cores serve the other consumer or block.
//
//===----------------------------------------------------------------------===//

#include "Wgmma.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::moegpu;

/// Sums one block's products over a group that starts at `first`.
static Value sumGroup(TileBuilder &b, Wgmma &wgmma, Type type, int block,
                      int first, int size) {
  Value sums = LLVM::UndefOp::create(b, type);
  NVVM::WgmmaFenceAlignedOp::create(b);
  for (int k = first; k < first + size; k += wgmma.getStep())
    sums = wgmma.multiply(sums, block, k, /*adds=*/k != first);
  NVVM::WgmmaGroupSyncAlignedOp::create(b);
  return awaitSums(b, sums).front();
}

/// Returns this thread's four scales of the 16 rows from `top` on.
static Value loadRowScales(TileBuilder &b, Value scales, int64_t top) {
  return b.loadShared(VectorType::get(4, b.getF32Type()),
                      b.offset(scales, top * kScaleBytes));
}

/// Adds `sums` to `total`, by their rows' and their two weight rows' scales.
static Value addScaled(TileBuilder &b, Value total, Value sums,
                       ValueRange rowScales, ValueRange weightScales) {
  int64_t index = 0;
  for (Value own : rowScales) {
    for (int64_t fragment : {0, 1}) {
      for (Value weightScale : weightScales) {
        for (int64_t row : {2 * fragment, 2 * fragment + 1}) {
          Value scale = arith::MulFOp::create(
              b, vector::ExtractOp::create(b, own, row), weightScale);
          Value sum = math::FmaOp::create(
              b, LLVM::ExtractValueOp::create(b, sums, index), scale,
              LLVM::ExtractValueOp::create(b, total, index));
          total = LLVM::InsertValueOp::create(b, total, sum, index++);
        }
      }
    }
  }
  return total;
}

/// Returns a group's scale for each of this thread's weight rows.
static SmallVector<Value> loadWeightScales(TileBuilder &b, Ring &ring,
                                           Int position, int group, Int slab,
                                           int weightRows) {
  int count = ring.type.getSlabScales();
  bool isShared = count < ring.schedule.getSlab();
  SmallVector<Value> scales;
  for (int row = 0; row < weightRows; ++row) {
    if (isShared && row >= count) {
      scales.push_back(scales[row % count]);
      continue;
    }
    Int slot = isShared
                   ? b.i32(row)
                   : b.getStripColumn(row, /*gated=*/false) + b.laneId() / 4;
    scales.push_back(LLVM::LoadOp::create(
        b, b.getF32Type(),
        ring.scale(position, group,
                   slab * count + slot + ring.schedule.getRows())));
  }
  return scales;
}

static Replacement lowerScaledMma(TileBuilder &b, ScaledMmaOp op,
                                  Operands<ScaledMmaOp> operands) {
  Ring ring = getRing(b, op, operands);
  Int position = b(operands.getPosition().front());
  Int slab = b(operands.getSlab().front());
  AccumulatorType type = op.getType();
  int size = ring.type.getGroup();
  Wgmma wgmma(b, ring, position, slab, type.getRows());

  // Reading the rows' scales takes shared memory nearly as long as feeding the
  // mma does. So they stay in registers for both blocks, as far as those last.
  constexpr int kRegistersForScaling = 200;
  int spare =
      kRegistersForScaling - (type.getBlocks() + 1) * type.getRows() / 2;
  int keptRows = std::min(type.getRows(), spare / 4 * kMinTileRows);

  Replacement blocks(operands.getAcc());
  for (int group = 0; group < ring.type.getGroupsPerStage(); ++group) {
    Value address =
        ring.scale(position, group, Ring::getRowScaleIndex(b.laneId() % 4 * 2));
    SmallVector<Value> rowScales;
    auto loadUpTo = [&](int rows) {
      for (size_t top = rowScales.size() * kMinTileRows; top < size_t(rows);
           top += kMinTileRows)
        rowScales.push_back(loadRowScales(b, address, top));
    };
    loadUpTo(keptRows);
    SmallVector<Value> weightScales = loadWeightScales(
        b, ring, position, group, slab, type.getWeightRowsPerThread());
    for (int block = 0; block < type.getBlocks(); ++block) {
      Value &total = blocks[block];
      Value sums =
          sumGroup(b, wgmma, total.getType(), block, group * size, size);
      loadUpTo(type.getRows());
      total = addScaled(b, total, sums, rowScales,
                        ValueRange(weightScales).slice(2 * size_t(block), 2));
      rowScales.truncate(keptRows / kMinTileRows);
    }
  }
  return blocks;
}

void moegpu::populateScaledMmaPatterns(RewritePatternSet &patterns,
                                       const TypeConverter &converter) {
  addLowering(patterns, converter, lowerScaledMma);
}
