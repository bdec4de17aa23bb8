//===- MainLoop.cpp - Summing a tile with mma.sync ------------------------===//

#include "MainLoop.h"

#include "Mma.h"
#include "StageLoader.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/PairDecoder.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::ampere;
using Values = KernelBuilder::Values;

namespace {
class MainLoop {
public:
  MainLoop(AddressBuilder &b, MatmulOp op, const Tile &tile, Value memory);
  Values build();

private:
  /// The depth for which a warp holds its weights in registers.
  struct Slice {
    /// Where the stage's rows lie, and the slice within the stage.
    Value rows;
    int first;
    /// For each block, the registers of each mma.
    SmallVector<Values, 4> weights;
    ValueRange scales;
  };

  SmallVector<Codes> loadCodes(Value panel, Int top, int first);
  Values loadWeights(Value panel, int block, int first, ValueRange scales);
  void addProducts(const Slice &slice, int64_t top, int k, int depth,
                   MutableArrayRef<Value> sums);
  void addGroup(const Slice &slice, int64_t top, int k,
                MutableArrayRef<Value> sums);
  Values multiplyStage(Int stage, int rows, ValueRange scales, Values sums);

  AddressBuilder &b;
  MatmulOp op;
  const Tile &tile;
  Schedule schedule;
  TileLayout layout;
  StageLoader loader;
  Type element;
  int mmaDepth, sliceDepth;
  /// The stages that are on their way while one is multiplied.
  int ahead;
  Value zeros;
};
} // namespace

MainLoop::MainLoop(AddressBuilder &b, MatmulOp op, const Tile &tile,
                   Value memory)
    : b(b), op(op), tile(tile), schedule(*op.getSchedule()),
      layout(op, schedule), loader(b, op, tile, memory),
      element(getElementTypeOrSelf(op.getInput())),
      mmaDepth(kMmaBytes / layout.inputBytes),
      sliceDepth(op.getFormat() ? std::max(2 * kRunLength, layout.group)
                                : mmaDepth),
      ahead(schedule.stages - 1),
      zeros(b.zero(VectorType::get(kRegisters, b.getF32Type()))) {}

/// Returns the codes of two runs, for the thread's two rows in each.
SmallVector<Codes> MainLoop::loadCodes(Value panel, Int top, int first) {
  int64_t pitch = layout.weights.getPitch();
  Int lane = b.laneId();
  SmallVector<Codes> codes;
  if (layout.weightBits == 4) {
    for (Value word :
         loadMatrices(b, b.offset(panel, (top + lane % kMmaSize) * pitch +
                                             lane / kMmaSize * kVectorBytes +
                                             first / 2)))
      codes.push_back({b(word)});
    return codes;
  }
  for (int64_t index = 0; index < 4; ++index) {
    Int row = top + lane / 4 + index % 2 * kFragmentSize;
    Int byte = lane % 4 * kVectorElements + (first + index / 2 * kRunLength);
    codes.push_back(splitCodes(
        b, LLVM::LoadOp::create(b, VectorType::get(2, b.getI32Type()),
                                b.offset(panel, row * pitch + byte),
                                kVectorElements)));
  }
  return codes;
}

/// Returns a block's registers for each mma of the slice at `first`.
Values MainLoop::loadWeights(Value panel, int block, int first,
                             ValueRange scales) {
  int64_t pitch = layout.weights.getPitch();
  Int lane = b.laneId();
  Int top = layout.getFirstWeightRow(b) + int64_t{block} * kMmaSize;
  if (op.getTransposed())
    return loadMatrices(
        b,
        b.offset(addressFragments(b, panel, layout.weights.getPitch()),
                 top * kElementBytes + first * pitch),
        /*transposes=*/true);

  Values registers;
  if (!op.getFormat() || (layout.group && layout.weightBits == 8)) {
    for (int64_t k = first; k < first + sliceDepth; k += mmaDepth)
      registers.append(
          loadMatrices(b, b.offset(panel, (top + lane % kMmaSize) * pitch +
                                              lane / kMmaSize * kVectorBytes +
                                              k * layout.inputBytes)));
    return registers;
  }

  PairDecoder decoder(b, op.getFormatAttr(), element);
  SmallVector<Codes> codes;
  for (int run = 0; run < sliceDepth / kRunLength; ++run) {
    int k = first + run * kRunLength;
    if (run % 2 == 0)
      codes = loadCodes(panel, top, k);
    for (int word = 0; word < kPairsPerRun * layout.inputBytes / 2; ++word)
      for (int row : {0, 1}) {
        const Codes &own = codes[run % 2 * 2 + row];
        registers.push_back(
            layout.group
                ? decodeToE4M3(b, own.front(), /*isOdd=*/word == 1)
                : decoder.decode(own, word,
                                 decoder.getScale(scales[2 * block + row], k)));
      }
  }
  return registers;
}

/// Adds to the `sums` of the 16 rows at `top` their products over `depth`.
void MainLoop::addProducts(const Slice &slice, int64_t top, int k, int depth,
                           MutableArrayRef<Value> sums) {
  int pitch = layout.rows.getPitch();
  for (int64_t own = k; own < k + depth; own += mmaDepth) {
    Values words = loadMatrices(
        b, b.offset(addressFragments(b, slice.rows, pitch),
                    top * pitch + (slice.first + own) * layout.inputBytes));
    Value *next = sums.begin();
    for (size_t half : {0, 2})
      for (ValueRange block : slice.weights) {
        *next = multiply(b, element, *next,
                         block.slice(own / mmaDepth * kRegisters, kRegisters),
                         ValueRange(words).slice(half, 2));
        ++next;
      }
  }
}

/// Likewise for a group of quantised rows. Summing it apart also spares the
/// total the few bits that tensor cores keep of e4m3 products.
void MainLoop::addGroup(const Slice &slice, int64_t top, int k,
                        MutableArrayRef<Value> sums) {
  Values products(sums.size(), zeros);
  addProducts(slice, top, k, layout.group, products);
  k += slice.first;
  auto getWeightScale = [&](size_t n) {
    Value scale = arith::BitcastOp::create(
        b, b.getF32Type(),
        vector::ExtractOp::create(b, slice.scales[n],
                                  k / op.getFormat()->getBlockColumns()));
    return layout.weightBits == 4 ? makeUpForIntegers(b, scale) : scale;
  };
  auto loadRowScale = [&](int64_t row) -> Value {
    Int line = b.laneId() % 4 * 2 + (top + row);
    int byte = layout.rows.lineBytes + k / layout.group * kScaleBytes;
    return LLVM::LoadOp::create(
        b, b.getF32Type(),
        b.offset(slice.rows, line * layout.rows.getPitch() + byte));
  };
  for (int64_t half : {0, 1}) {
    int64_t row = half * kFragmentSize;
    Value rowScales[] = {loadRowScale(row), loadRowScale(row + 1)};
    for (int64_t block = 0; block < layout.blocks; ++block) {
      size_t index = half * layout.blocks + block;
      Values totals = vector::ToElementsOp::create(b, sums[index]).getResults();
      for (auto [i, total] : llvm::enumerate(totals))
        total = math::FmaOp::create(
            b, vector::ExtractOp::create(b, products[index], i),
            arith::MulFOp::create(b, rowScales[i % 2],
                                  getWeightScale(2 * block + i / 2)),
            total);
      sums[index] = vector::FromElementsOp::create(b, zeros.getType(), totals);
    }
  }
}

/// Adds a stage's products to the sums of its first `rows`, and starts to copy
/// a later stage. Without a branch, ptxas can load ahead of each mma.
Values MainLoop::multiplyStage(Int stage, int rows, ValueRange scales,
                               Values sums) {
  Value panel = loader.addressStage(stage);
  Value ownRows =
      b.offset(panel, layout.getFirstRow(b) * layout.rows.getPitch() +
                          layout.weights.getBytes());
  // Copies in one burst would leave the tensor cores idle, but with a single
  // stage ahead they cannot wait.
  int slices = schedule.depth / sliceDepth;
  int parts = ahead > 1 && rows >= kMinTileRows * 4 ? slices : 1;
  for (int index = 0; index < slices; ++index) {
    Slice slice = {ownRows, index * sliceDepth, {}, scales};
    for (int block = 0; block < layout.blocks; ++block)
      slice.weights.push_back(loadWeights(panel, block, slice.first, scales));
    if (parts == 1 && index == 0)
      loader.copy(stage + ahead);

    MutableArrayRef<Value> rest = sums;
    for (int top = 0; top < rows; top += layout.rowWarps * kMmaSize) {
      MutableArrayRef<Value> own = rest.take_front(size_t{2} * layout.blocks);
      rest = rest.drop_front(own.size());
      if (!layout.group)
        addProducts(slice, top, 0, sliceDepth, own);
      for (int k = 0; layout.group && k < sliceDepth; k += layout.group)
        addGroup(slice, top, k, own);
    }
    if (parts > 1)
      loader.copy(stage + ahead, index, parts);
  }
  return sums;
}

Values MainLoop::build() {
  b.forEach(b.i32(0), ahead, 1, [&](Int stage) { loader.copy(stage); });
  size_t count = size_t{1} * schedule.rows / kFragmentSize / layout.rowWarps *
                 layout.blocks;
  auto sumRows = [&](int rows) {
    Values state(count, zeros);
    state.append(loader.loadScales(b.i32(0)));
    state =
        b.fold(b.i32(0), llvm::divideCeilSigned(op.getDepth(), schedule.depth),
               1, state, [&](Int stage, ValueRange last) {
                 NVVM::CpAsyncWaitGroupOp::create(b, ahead - 1);
                 // Now all have this stage, and none still reads the last.
                 gpu::BarrierOp::create(b);
                 Values scales = loader.loadScales(stage + 1);
                 Values next =
                     multiplyStage(stage, rows, last.drop_front(count),
                                   last.take_front(count));
                 next.append(scales);
                 return next;
               });
    state.truncate(count);
    return state;
  };
  // A ragged tile has a loop of its own, without the steps that it lacks.
  std::function<Values(int)> sumFrom = [&](int rows) -> Values {
    if (rows == schedule.rows)
      return sumRows(rows);
    return scf::IfOp::create(
               b, tile.count <= rows,
               [&](OpBuilder &, Location) {
                 scf::YieldOp::create(b, sumRows(rows));
               },
               [&](OpBuilder &, Location) {
                 scf::YieldOp::create(b, sumFrom(rows + schedule.step));
               })
        .getResults();
  };
  Values sums = sumFrom(schedule.step);
  // Zeros are still on their way to the stages past the end.
  NVVM::CpAsyncWaitGroupOp::create(b, 0);
  return sums;
}

Values ampere::emitMainLoop(AddressBuilder &b, MatmulOp op, const Tile &tile,
                            Value sharedMemory) {
  return MainLoop(b, op, tile, sharedMemory).build();
}
