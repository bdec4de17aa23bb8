//===- Matmul.cpp - The matmul kernel for mma.sync ------------------------===//
//
// The kernel is persistent, and all of its threads both load and multiply. The
// sums pass through shared memory, so that a thread runs the epilogues on
// neighbouring columns.
//
//===----------------------------------------------------------------------===//

#include "../Kernels.h"
#include "Generator.h"
#include "MainLoop.h"
#include "Mma.h"
#include "TileLayout.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/MatmulOperands.h"
#include "moe/Codegen/Common/PairDecoder.h"
#include "moe/Codegen/Common/ScalarMath.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::ampere;
using Values = KernelBuilder::Values;

namespace {
class MatmulKernel : TileQueue {
public:
  MatmulKernel(KernelBuilder &host, MatmulOp op)
      : host(host), b(op.getLoc(), host), op(op), schedule(*op.getSchedule()),
        layout(op, schedule), tiles(b, op, *this) {}

  Kernel describe();
  void emitBody();

private:
  Value viewQueue() {
    return b.viewSharedWords(layout.totalBytes - kVectorBytes, 1);
  }
  void announce(Int, Int index) override {
    b.store(index, viewQueue(), b.i32(0));
  }
  Value receive(Int) override {
    gpu::BarrierOp::create(b);
    return b.load(viewQueue(), b.i32(0));
  }

  Value addressSum(Int row, Int weightRow) {
    return b.offset(memory,
                    row * layout.sums.getPitch() + weightRow * kScaleBytes);
  }
  void stageSums(const Tile &tile, Int top, ValueRange sums);
  void storeResults(Value results, Value output, Int row, Int column,
                    Int isInside);
  void runEpilogues(const Tile &tile, Int top, Int index);

  KernelBuilder &host;
  AddressBuilder b;
  MatmulOp op;
  Schedule schedule;
  TileLayout layout;
  TileWalk tiles;
  Value memory;
};
} // namespace

/// Writes the sums of the rows from `top` on, scaled and biased.
void MatmulKernel::stageSums(const Tile &tile, Int top, ValueRange sums) {
  int blocks = layout.blocks, lines = layout.sums.lines;
  Values scales, biases;
  for (int n = 0; n < 2 * blocks; ++n) {
    Int row = findWeightRow(op, tile.column, layout.getOwnWeightRow(b, n));
    if (op.getChannelScales() && !op.getExpanded())
      scales.push_back(makeUpForNvfp4(
          b, loadOfWeightRow(b, op, op.getChannelScales(),
                             op.getSharedChannelScales(), tile.expert, row)));
    if (op.getBias())
      biases.push_back(loadOfWeightRow(b, op, op.getBias(),
                                       /*ofShared=*/nullptr, tile.expert, row));
  }
  int turn = layout.rowWarps * kMmaSize;
  auto stageRow = [&](int row, int index) {
    int fragment = row / turn * 2 + row % turn / kFragmentSize;
    for (int n = 0; n < 2 * blocks; ++n) {
      Value sum = vector::ExtractOp::create(b, sums[fragment * blocks + n / 2],
                                            n % 2 * 2 + index);
      if (!scales.empty())
        sum = arith::MulFOp::create(b, sum, scales[n]);
      if (!biases.empty())
        sum = arith::AddFOp::create(b, sum, biases[n]);
      LLVM::StoreOp::create(b, sum,
                            addressSum(layout.getFirstRow(b) +
                                           b.laneId() % 4 * 2 +
                                           (row % lines + index),
                                       layout.getOwnWeightRow(b, n)));
    }
  };
  // Registers cannot be indexed, so each value of `top` has its own code.
  for (int first = 0; first < schedule.rows; first += lines)
    b.when(top == first, [&] {
      for (int row = first; row < first + lines; row += turn)
        for (int half : {0, kFragmentSize})
          for (int index : {0, 1})
            stageRow(row + half, index);
    });
}

void MatmulKernel::storeResults(Value results, Value output, Int row,
                                Int column, Int isInside) {
  if (RowEncodingAttr encoding = op.getEncodingAttr()) {
    Value scale = op.getOutputScale();
    StoreEncodedOp::create(b,
                           moe::convertFloat(b, results, encoding.getElement()),
                           scale ? b.load(scale, b.i32(0)) : Value(), output,
                           row, column, isInside, encoding);
    return;
  }
  results = moe::convertFloat(b, results, getElementTypeOrSelf(output));
  int64_t width = op.getColumns();
  if (width % kVectorElements == 0)
    return b.when(isInside & (column < width),
                  [&] { b.storeVector(results, output, {row, column}); });
  for (int i = 0; i < kVectorElements; ++i)
    b.when(isInside & (column + i < width), [&] {
      b.store(vector::ExtractOp::create(b, results, i), output,
              {row, column + i});
    });
}

/// Makes the `index`-th vector of results from the staged sums. A place outside
/// the tile reads the inputs of a neighbour within, and stores nothing.
void MatmulKernel::runEpilogues(const Tile &tile, Int top, Int index) {
  int vectors = op.getTileColumns(schedule) / kVectorElements;
  Int line = index / vectors, left = index % vectors * kVectorElements;
  Int row = tile.row + (top + line).min(tile.count - 1);
  Int column = tile.column + left;

  auto type = VectorType::get(kVectorElements, b.getF32Type());
  SmallVector<Values> arguments(kVectorElements);
  for (int64_t n = 0; n < op.getSumsPerColumn(); ++n) {
    Value sums = LLVM::LoadOp::create(
        b, type,
        addressSum(line, left * op.getSumsPerColumn() + n * kFragmentSize),
        kVectorBytes);
    for (int i = 0; i < kVectorElements; ++i)
      arguments[i].push_back(vector::ExtractOp::create(b, sums, i));
  }
  for (int i = 0; i < kVectorElements; ++i)
    for (Value input : op.getInputs())
      arguments[i].append(loadEpilogueInput(b, input, op.getGating(),
                                            op.getColumns(), row, column + i));

  for (auto [output, epilogue] :
       llvm::zip(op.getOutputs(), op.getEpilogues())) {
    Values results;
    for (const Values &own : arguments)
      results.push_back(moe::cloneScalarBody(b, epilogue, own));
    storeResults(vector::FromElementsOp::create(b, type, results), output, row,
                 column, top + line < tile.count);
  }
}

Kernel MatmulKernel::describe() {
  return {getKernelName(op), host(tiles.countBlocks()), layout.threads,
          layout.totalBytes, /*emitBody=*/nullptr,      schedule.blocks};
}

void MatmulKernel::emitBody() {
  b.restoreInsertionPoint(host.saveInsertionPoint());
  memory = addressSharedMemory(b, layout.totalBytes);
  int lines = layout.sums.lines;
  int vectors = op.getTileColumns(schedule) / kVectorElements;
  tiles.lead(/*hasSeveralThreads=*/true, [&](const Tile &tile) {
    Values sums = emitMainLoop(b, op, tile, memory);
    gpu::BarrierOp::create(b);
    b.forEach(b.i32(0), tile.count, lines, [&](Int top) {
      stageSums(tile, top, sums);
      gpu::BarrierOp::create(b);
      // A warp encodes its rows together, so it skips them together.
      Int used = (tile.count - top).min(lines) * vectors;
      b.forEach(b.threadId(), used.ceilDiv(kWarpSize) * kWarpSize,
                layout.threads,
                [&](Int index) { runEpilogues(tile, top, index); });
      gpu::BarrierOp::create(b);
    });
  });
}

Kernel SM80Generator::createKernel(KernelBuilder &b, MatmulOp op) const {
  auto matmul = std::make_shared<MatmulKernel>(b, op);
  Kernel kernel = matmul->describe();
  kernel.emitBody = [matmul] { matmul->emitBody(); };
  return kernel;
}
