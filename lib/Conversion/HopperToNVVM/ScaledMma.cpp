//===- ScaledMma.cpp - Multiplying e4m3, group by group -------------------===//
//
// A consumer waits for each group's sums before it scales them. Meanwhile, the
// tensor cores serve the other consumer or block.
//
//===----------------------------------------------------------------------===//

#include "Decoding.h"
#include "Wgmma.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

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

/// Likewise for 4-bit weights, whose block begins at the tile's row `top`.
static Value sumDecodedGroup(TileBuilder &b, Pipeline &pipeline, Wgmma &wgmma,
                             Type type, Int position, Int top, int first,
                             int size) {
  SmallVector<Value> registers;
  SmallVector<Codes> codes;
  for (int k = first; k < first + size; k += kRunLength) {
    int run = k / kRunLength % 2;
    if (k == first || run == 0)
      codes = loadCodes(b, pipeline, position, top, /*weightRows=*/2,
                        k - run * kRunLength);
    for (bool isOdd : {false, true})
      for (int row : {0, 1})
        registers.push_back(
            decodeToE4M3(b, codes[2 * run + row].front(), isOdd));
  }
  Value sums = LLVM::UndefOp::create(b, type);
  ValueRange weights(registers);
  NVVM::WgmmaFenceAlignedOp::create(b);
  for (int k = first; k < first + size; k += kRunLength) {
    sums = wgmma.multiply(sums, weights.take_front(4), k, /*adds=*/k != first);
    weights = weights.drop_front(4);
  }
  NVVM::WgmmaGroupSyncAlignedOp::create(b);
  return awaitSums(b, sums).front();
}

/// Adds one of `sums`, times `scale`, to its place in `total`.
static Value addScaled(TileBuilder &b, Value total, Value sums, int64_t index,
                       Value scale) {
  Value sum =
      math::FmaOp::create(b, LLVM::ExtractValueOp::create(b, sums, index),
                          scale, LLVM::ExtractValueOp::create(b, total, index));
  return LLVM::InsertValueOp::create(b, total, sum, index);
}

/// Adds `sums` to `total`, by their rows' and their two weight rows' scales.
static Value addBlock(TileBuilder &b, Value total, Value sums, int rows,
                      Value rowScales, ValueRange weightScales) {
  auto type = VectorType::get(kVectorBytes / kScaleBytes, b.getF32Type());
  int64_t index = 0;
  for (int64_t top = 0; top < rows; top += kMinTileRows) {
    Value own = b.loadShared(type, b.offset(rowScales, top * kScaleBytes));
    for (int64_t fragment : {0, 1}) {
      for (Value weightScale : weightScales) {
        for (int64_t row : {2 * fragment, 2 * fragment + 1}) {
          Value scale = arith::MulFOp::create(
              b, vector::ExtractOp::create(b, own, row), weightScale);
          total = addScaled(b, total, sums, index++, scale);
        }
      }
    }
  }
  return total;
}

/// Returns a group's scale for each of this thread's weight rows.
static SmallVector<Value> loadWeightScales(TileBuilder &b, Pipeline &pipeline,
                                           Int position, int group, Int subtile,
                                           int weightRows) {
  int count = pipeline.type.getSubtileScales();
  bool isShared = count < pipeline.schedule.subtileN;
  SmallVector<Value> scales;
  for (int row = 0; row < weightRows; ++row) {
    if (isShared && row >= count) {
      scales.push_back(scales[row % count]);
      continue;
    }
    Int slot = isShared
                   ? b.i32(row)
                   : getStripColumn(b, row, /*gated=*/false) + b.laneId() / 4;
    Value scale = LLVM::LoadOp::create(
        b, b.getF32Type(),
        pipeline.scale(position, group,
                       subtile * count + slot + pipeline.schedule.rows));
    scales.push_back(makeUpForDecoding(b, pipeline.type, scale));
  }
  return scales;
}

/// Keeps ptxas from starting the next block before this one is scaled, for
/// which the registers would not last. It moves nothing across a loop, and this
/// one ends at once.
static Value finishBlock(TileBuilder &b, Pipeline &pipeline, Int position,
                         Value total, size_t block, int group) {
  size_t blocks = pipeline.schedule.subtileN / kMmaWeightRows;
  bool isLast =
      block + 1 == blocks && group + 1 == pipeline.type.getGroupsPerStage();
  if (blocks == 1 || isLast)
    return total;
  total = pin(b, total);
  b.wait(pipeline.fullBarrier(position), pipeline.phase(position));
  return total;
}

/// Adds one group to the blocks of an unswapped tile, in which a thread has two
/// rows, and its fragments lie along the weight rows.
static void addUnswappedGroup(TileBuilder &b, Pipeline &pipeline, Wgmma &wgmma,
                              Int position, Int k, Int consumer, int group,
                              Replacement &blocks) {
  auto load = [&](Value address) -> Value {
    return LLVM::LoadOp::create(b, b.getF32Type(), address);
  };
  SmallVector<Value, 2> rowScales;
  for (int half : {0, 1}) {
    Int row = consumer * kMmaWeightRows +
              getStripColumn(b, half, /*gated=*/false) + b.laneId() / 4;
    rowScales.push_back(load(b.offset(pipeline.rowScales(position, k, row),
                                      int64_t{group} * kScaleBytes)));
  }
  // All are read first, or a later block's wgmmas would wait for its scales.
  size_t count = pipeline.type.getSubtileScales();
  SmallVector<Value> products;
  for (size_t slot = 0; slot < blocks.size() * count; ++slot) {
    Value weightScale = load(
        pipeline.scale(position, group, b.i32(pipeline.schedule.rows + slot)));
    for (Value rowScale : rowScales)
      products.push_back(arith::MulFOp::create(b, rowScale, weightScale));
  }

  int size = pipeline.type.getGroup();
  for (auto [block, total] : llvm::enumerate(blocks)) {
    ArrayRef<Value> scales =
        ArrayRef(products).slice(block * 2 * count, 2 * count);
    Value sums = sumGroup(b, wgmma, total.getType(), static_cast<int>(block),
                          group * size, size);
    for (int64_t index = 0; index < pipeline.schedule.subtileN / 2; ++index)
      total =
          addScaled(b, total, sums, index, scales[index / 2 % scales.size()]);
    total = finishBlock(b, pipeline, position, total, block, group);
  }
}

static void addGroup(TileBuilder &b, Pipeline &pipeline, Wgmma &wgmma,
                     Int position, Int subtile, int group,
                     Replacement &blocks) {
  int size = pipeline.type.getGroup();
  Value rowScales = pipeline.scale(
      position, group, Pipeline::getRowScaleIndex(b.laneId() % 4 * 2));
  SmallVector<Value> weightScales =
      loadWeightScales(b, pipeline, position, group, subtile,
                       2 * static_cast<int>(blocks.size()));
  for (auto [block, total] : llvm::enumerate(blocks)) {
    int index = static_cast<int>(block);
    Int top =
        subtile * pipeline.schedule.subtileN + int64_t{index} * kMmaWeightRows;
    Value sums =
        pipeline.type.decodes()
            ? sumDecodedGroup(b, pipeline, wgmma, total.getType(), position,
                              top, group * size, size)
            : sumGroup(b, wgmma, total.getType(), index, group * size, size);
    total = addBlock(b, total, sums, wgmma.getRows(), rowScales,
                     ValueRange(weightScales).slice(2 * block, 2));
    total = finishBlock(b, pipeline, position, total, block, group);
  }
}

static Replacement lowerScaledMma(TileBuilder &b, ScaledMmaOp op,
                                  Operands<ScaledMmaOp> operands) {
  Pipeline pipeline = getPipeline(b, op, operands);
  Int position = b(operands.getPosition().front());
  Int subtile = b(operands.getSubtile().front());
  Wgmma wgmma(b, pipeline, position, subtile, op.getType().getRows());
  Replacement blocks(operands.getAcc());
  for (int group = 0; group < pipeline.type.getGroupsPerStage(); ++group) {
    if (pipeline.schedule.unswapped)
      addUnswappedGroup(b, pipeline, wgmma, position,
                        b(operands.getK().front()), subtile, group, blocks);
    else
      addGroup(b, pipeline, wgmma, position, subtile, group, blocks);
  }
  return blocks;
}

void hopper::populateScaledMmaPatterns(RewritePatternSet &patterns,
                                       const TypeConverter &converter) {
  addLowering(patterns, converter, lowerScaledMma);
}
