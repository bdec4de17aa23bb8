//===- OuterProduct.cpp - A weight's gradient with mma.sync ---------------===//
//
// A block makes one tile. Both operands have a line for each step of K, so
// `ldmatrix` transposes them.
//
//===----------------------------------------------------------------------===//

#include "../Kernels.h"
#include "../OuterTiles.h"
#include "Generator.h"
#include "Mma.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/ScalarMath.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::ampere;
using Values = KernelBuilder::Values;

/// Each of four warps has a quarter of a square tile.
constexpr int64_t kTileSize = 128;
constexpr int64_t kWarpTileSize = kTileSize / 2;
constexpr int64_t kThreads = 4 * kWarpSize;
constexpr int64_t kDepth = 32;
constexpr int64_t kStages = 3;
constexpr int64_t kPitch = kTileSize * kElementBytes + kVectorBytes;
constexpr int64_t kPanelBytes = kDepth * kPitch;
constexpr int64_t kSharedBytes = kStages * 2 * kPanelBytes;

namespace {
class OuterProductKernel {
public:
  OuterProductKernel(AddressBuilder &b, const OuterTiles &tiles)
      : b(b), op(tiles.op), tile(tiles.locate(b, b.blockId())),
        memory(addressSharedMemory(b, kSharedBytes)),
        top(b.warpId() / 2 * kWarpTileSize),
        left(b.warpId() % 2 * kWarpTileSize) {}

  void emit();

private:
  Value addressPanel(Int stage, int64_t operand) {
    return b.offset(memory, (stage % kStages * 2 + operand) * kPanelBytes);
  }
  void copyLines(Value panel, Value matrix, Value sources, Int column,
                 Int stage);
  void copyStage(Int stage);
  Values multiplyStage(Int stage, Values sums);
  void store(ValueRange sums);

  AddressBuilder &b;
  OuterProductOp op;
  OuterTile tile;
  Value memory;
  /// Where this warp's part starts within the tile.
  Int top, left;
};
} // namespace

/// What lies outside the tile's rows or the operand's columns arrives as zeros.
void OuterProductKernel::copyLines(Value panel, Value matrix, Value sources,
                                   Int column, Int stage) {
  constexpr int64_t kVectors = kTileSize / kVectorElements;
  auto [start, pitch] = b.addressMatrix(matrix);
  Int own = b.threadId() % kVectors * kVectorElements;
  for (int64_t first = 0; first < kDepth; first += kThreads / kVectors) {
    Int line = b.threadId() / kVectors + first, k = stage * kDepth + line;
    Int isInside = (k < tile.rows) & (column + own < moe::getWidth(matrix));
    Int row = tile.firstRow + k;
    if (sources)
      row = b(b.whenOr(isInside, [&] { return b.load(sources, row); }, row));
    Int byte = row.toI64() * pitch + (column + own).toI64() * kElementBytes;
    NVVM::CpAsyncOp::create(
        b, b.offset(panel, line * kPitch + own * kElementBytes),
        b.offset(start, isInside.select(byte, 0)), kVectorBytes,
        NVVM::LoadCacheModifierKind::CG,
        isInside.select(b.i32(kVectorBytes), 0));
  }
}

void OuterProductKernel::copyStage(Int stage) {
  b.when(stage * kDepth < tile.rows, [&] {
    copyLines(addressPanel(stage, 0), op.getLhs(), op.getLhsSources(), tile.top,
              stage);
    copyLines(addressPanel(stage, 1), op.getRhs(), op.getRhsSources(),
              tile.left, stage);
  });
  NVVM::CpAsyncCommitGroupOp::create(b);
}

/// The sums are listed row by row, with a vector for each 16 x 8 of them.
Values OuterProductKernel::multiplyStage(Int stage, Values sums) {
  for (int64_t k = 0; k < kDepth; k += kMmaSize) {
    auto load = [&](int operand, Int first) {
      Value panel = addressFragments(b, addressPanel(stage, operand), kPitch);
      SmallVector<Values, 4> fragments;
      for (int64_t column = 0; column < kWarpTileSize; column += kMmaSize)
        fragments.push_back(loadMatrices(
            b, b.offset(panel, (first + column) * kElementBytes + k * kPitch),
            /*transposes=*/true));
      return fragments;
    };
    SmallVector<Values, 4> columns = load(1, left);
    Value *next = sums.begin();
    for (const Values &lhs : load(0, top))
      for (const Values &rhs : columns)
        for (size_t half : {0, 1}) {
          *next = multiply(b, getElementTypeOrSelf(op.getLhs()), *next, lhs,
                           {rhs[half], rhs[half + 2]});
          ++next;
        }
  }
  return sums;
}

void OuterProductKernel::store(ValueRange sums) {
  constexpr int64_t kAcross = kWarpTileSize / kFragmentSize;
  Value output = op.getOutput();
  int64_t length = op.getColumns() % 2 == 0 ? 2 : 1;
  for (auto [index, fragment] : llvm::enumerate(sums)) {
    for (int64_t i = 0; i < static_cast<int64_t>(kRegisters); i += length) {
      Int row = tile.top + top + b.laneId() / 4 +
                (index / kAcross * kMmaSize + i / 2 * kFragmentSize);
      Int column = tile.left + left + b.laneId() % 4 * 2 +
                   (index % kAcross * kFragmentSize + i % 2);
      SmallVector<Int> place = {row, column};
      if (op.getOutput().getType().getRank() == 3)
        place.insert(place.begin(), tile.matrix);
      Value values = moe::convertFloat(
          b,
          vector::ExtractStridedSliceOp::create(
              b, fragment, ArrayRef(i), ArrayRef(length), ArrayRef<int64_t>{1}),
          getElementTypeOrSelf(output));
      b.when((row < op.getHeight()) & (column < op.getColumns()),
             [&] { b.storeVector(values, output, place); });
    }
  }
}

void OuterProductKernel::emit() {
  b.forEach(b.i32(0), kStages - 1, 1, [&](Int stage) { copyStage(stage); });
  Values zeros(kWarpTileSize * kWarpTileSize / kWarpSize / kRegisters,
               b.zero(VectorType::get(kRegisters, b.getF32Type())));
  store(b.fold(b.i32(0), tile.rows.ceilDiv(kDepth), 1, zeros,
               [&](Int stage, ValueRange sums) {
                 NVVM::CpAsyncWaitGroupOp::create(b, kStages - 2);
                 // Now all have this stage, and none still reads the last.
                 gpu::BarrierOp::create(b);
                 copyStage(stage + (kStages - 1));
                 return multiplyStage(stage, sums);
               }));
}

Kernel SM80Generator::createKernel(KernelBuilder &host,
                                   OuterProductOp op) const {
  OuterTiles tiles = {op, kTileSize, kTileSize};
  auto emitBody = [tiles, &host] {
    AddressBuilder b(host.getLoc(), host);
    AwaitInputsOp::create(b);
    OuterProductKernel(b, tiles).emit();
  };
  return {tiles.getKernelName(),
          host.index(tiles.count()),
          kThreads,
          kSharedBytes,
          emitBody,
          /*residentBlocks=*/2};
}
