//===- MainLoop.cpp - Summing a tile with mma.sync ------------------------===//

#include "MainLoop.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/MatmulOperands.h"
#include "moe/Codegen/Common/PairDecoder.h"
#include "moe/Dialect/MoeGPU/IR/MatmulGenerator.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::ampere;
using Values = KernelBuilder::Values;

SharedLayout::SharedLayout(MatmulOp op, const Schedule &schedule)
    : weightBits(op.getFormat() ? op.getFormat()->getTraits().bits : 16),
      weights{schedule.getWeightRows(), schedule.depth * weightBits / 8},
      rows{schedule.rows, schedule.depth * kElementBytes},
      sums{std::min(schedule.step, 2 * kMinTileRows),
           schedule.getWeightRows() * kScaleBytes} {
  if (schedule.step % sums.lines != 0)
    sums.lines = kMinTileRows;
  if (op.getTransposed())
    weights = {schedule.depth, schedule.getWeightRows() * kElementBytes};
  stageBytes = weights.getBytes() + rows.getBytes();
  totalBytes =
      std::max(schedule.stages * stageBytes, sums.getBytes()) + kVectorBytes;
}

static int64_t getRowBytes(Value buffer) {
  return moe::getWidth(buffer) *
         getElementTypeOrSelf(buffer).getIntOrFloatBitWidth() / 8;
}

namespace {
/// A vector that this thread copies into each stage.
struct Copy {
  Int line, byte;
  /// The start of its row in global memory.
  Value source;
};

class MainLoop {
public:
  MainLoop(AddressBuilder &b, MatmulOp op, const Tile &tile, Value memory);
  Values build();

private:
  Value addressRow(Value routed, Value shared, Int row);
  SmallVector<Copy> planCopies(SharedLayout::Panel panel,
                               function_ref<Value(Int)> addressLine);
  Value addressStage(Int stage);
  void loadStage(Int stage);
  Values loadScales(Int stage);

  Values loadMatrices(Value address, bool transposes = false);
  Value addressFragments(Value panel, int pitch);
  Values loadWeights(Value panel, int block, int first, ValueRange scales);
  Value multiply(Value sums, ValueRange weights, ValueRange rows);
  void multiplyStage(Int stage, ValueRange scales, Values &sums);

  AddressBuilder &b;
  MatmulOp op;
  const Tile &tile;
  Value memory;
  Schedule schedule;
  SharedLayout layout;
  Type element;
  int blocks;
  /// The depth for which a warp holds its weights in registers.
  int sliceDepth;
  int64_t stagesPerTile;
  SmallVector<Copy> weightCopies, rowCopies;
  /// Where the scales of each of this thread's weight rows start.
  Values scaleRows;
};
} // namespace

MainLoop::MainLoop(AddressBuilder &b, MatmulOp op, const Tile &tile,
                   Value memory)
    : b(b), op(op), tile(tile), memory(memory), schedule(*op.getSchedule()),
      layout(op, schedule), element(getElementTypeOrSelf(op.getInput())),
      blocks(countBlocksPerWarp(schedule)),
      sliceDepth(op.getFormat() ? 2 * kRunLength : kRunLength),
      stagesPerTile(llvm::divideCeilSigned(op.getDepth(), schedule.depth)) {
  weightCopies = planCopies(layout.weights, [&](Int line) {
    return addressRow(
        op.getWeights(), op.getSharedWeights(),
        op.getTransposed() ? line : findWeightRow(op, tile.column, line));
  });
  rowCopies = planCopies(layout.rows, [&](Int line) {
    Int row = tile.row + line;
    if (op.getSources())
      row = b(b.load(op.getSources(), row.min(tile.row + tile.count - 1)));
    return b.offset(b.addressMatrix(op.getInput()).first,
                    row.toI64() * getRowBytes(op.getInput()));
  });
  for (int n = 0; op.getFormat() && n < 2 * blocks; ++n)
    scaleRows.push_back(addressRow(
        op.getScales(), op.getSharedScales(),
        findWeightRow(op, tile.column, getOwnWeightRow(b, schedule, n)) /
            op.getFormat()->getBlockRows()));
}

//===----------------------------------------------------------------------===//
// From global memory
//===----------------------------------------------------------------------===//

/// Returns the address of a row of the matrix that the tile's expert has.
Value MainLoop::addressRow(Value routed, Value shared, Int row) {
  auto [matrix, expertBytes] = b.addressMatrix(routed);
  if (op.getTiles())
    matrix = b.offset(matrix, tile.expert.toI64() * expertBytes);
  if (shared)
    matrix = LLVM::SelectOp::create(b, Value(tile.expert < op.getNumExperts()),
                                    matrix, b.addressMatrix(shared).first);
  return b.offset(matrix, row.toI64() * getRowBytes(routed));
}

SmallVector<Copy> MainLoop::planCopies(SharedLayout::Panel panel,
                                       function_ref<Value(Int)> addressLine) {
  int vectors = panel.lineBytes / kVectorBytes;
  Int byte = b.threadId() % vectors * kVectorBytes;
  SmallVector<Copy> copies;
  for (int top = 0; top < panel.lines;
       top += countThreads(schedule) / vectors) {
    Int line = b.threadId() / vectors + top;
    copies.push_back({line, byte, addressLine(line)});
  }
  return copies;
}

Value MainLoop::addressStage(Int stage) {
  return b.offset(memory, stage % schedule.stages * layout.stageBytes);
}

/// What lies outside an operand is not read, and arrives as zeros.
void MainLoop::loadStage(Int stage) {
  auto start = [&](const Copy &copy, Value to, SharedLayout::Panel panel,
                   Int skipped, Int isInside) {
    auto emit = [&] {
      NVVM::CpAsyncOp::create(
          b, b.offset(to, copy.line * panel.getPitch() + copy.byte),
          b.offset(copy.source, skipped), kVectorBytes,
          NVVM::LoadCacheModifierKind::CG,
          isInside.select(b.i32(kVectorBytes), 0));
    };
    if (panel.lines * panel.lineBytes / kVectorBytes % countThreads(schedule))
      return b.when(copy.line < panel.lines, emit);
    emit();
  };
  b.when(stage < stagesPerTile, [&] {
    Value weights = addressStage(stage);
    int64_t width = getRowBytes(op.getWeights());
    for (const Copy &copy : weightCopies) {
      if (op.getTransposed()) {
        Int k = stage * schedule.depth;
        Int byte = tile.column * kElementBytes + copy.byte;
        int64_t height = op.getWeights().getType().getShape().end()[-2];
        start(copy, weights, layout.weights, k.toI64() * width + byte.toI64(),
              (byte < width) & (k + copy.line < height));
        continue;
      }
      Int byte = stage * layout.weights.lineBytes + copy.byte;
      start(copy, weights, layout.weights, byte, byte < width);
    }
    for (const Copy &copy : rowCopies) {
      Int byte = stage * layout.rows.lineBytes + copy.byte;
      start(copy, b.offset(weights, layout.weights.getBytes()), layout.rows,
            byte,
            (byte < getRowBytes(op.getInput())) & (copy.line < tile.count));
    }
  });
  NVVM::CpAsyncCommitGroupOp::create(b);
}

/// Returns a vector of a stage's scales for each of this thread's weight rows.
/// Past the end of K, any of the row's will do.
Values MainLoop::loadScales(Int stage) {
  return llvm::map_to_vector<6>(scaleRows, [&](Value row) -> Value {
    moe::FormatAttr format = op.getFormatAttr();
    int64_t bytes = getScaleBytes(format, element);
    int64_t count = llvm::divideCeil(schedule.depth, format.getBlockColumns());
    int64_t width = getRowBytes(op.getScales()) / bytes;
    Int first = stage * schedule.depth / format.getBlockColumns();
    auto load = [&](Type type, Int index, int64_t length) -> Value {
      return LLVM::LoadOp::create(
          b, type, b.offset(row, index.min(width - length) * bytes),
          std::min<int64_t>(length * bytes, kVectorBytes));
    };
    auto type = VectorType::get(count, b.getIntegerType(8 * bytes));
    if (width % count == 0)
      return load(type, first, count);
    Values scales;
    for (int64_t index = 0; index < count; ++index)
      scales.push_back(load(type.getElementType(), first + index, 1));
    return vector::FromElementsOp::create(b, type, scales);
  });
}

//===----------------------------------------------------------------------===//
// From shared memory
//===----------------------------------------------------------------------===//

/// Loads four fragments. Each 8 lanes give the addresses of one's lines.
Values MainLoop::loadMatrices(Value address, bool transposes) {
  constexpr int kCount = 4;
  Value loaded = NVVM::LdMatrixOp::create(
      b,
      LLVM::LLVMStructType::getLiteral(
          b.getContext(), SmallVector<Type>(kCount, b.getI32Type())),
      address, kCount, transposes ? NVVM::MMALayout::col : NVVM::MMALayout::row,
      b.getAttr<NVVM::LdStMatrixShapeAttr>(kFragmentSize, kFragmentSize),
      NVVM::LdStMatrixEltType::B16);
  Values words;
  for (int index = 0; index < kCount; ++index)
    words.push_back(LLVM::ExtractValueOp::create(b, loaded, index));
  return words;
}

/// Addresses two fragments side by side, and then the two below them.
Value MainLoop::addressFragments(Value panel, int pitch) {
  Int lane = b.laneId();
  Int line = lane / kMmaSize * kFragmentSize + lane % kFragmentSize;
  return b.offset(panel,
                  line * pitch + lane / kFragmentSize % 2 * kVectorBytes);
}

/// Returns a block's four registers for each mma of the slice at `first`.
Values MainLoop::loadWeights(Value panel, int block, int first,
                             ValueRange scales) {
  int64_t pitch = layout.weights.getPitch();
  Int lane = b.laneId();
  Int top = (b.warpId() * blocks + block) * kMmaSize;
  auto loadAt = [&](int64_t k) {
    if (op.getTransposed())
      return loadMatrices(
          b.offset(addressFragments(panel, layout.weights.getPitch()),
                   top * kElementBytes + k * pitch),
          /*transposes=*/true);
    return loadMatrices(b.offset(panel, (top + lane % kMmaSize) * pitch +
                                            lane / kMmaSize * kVectorBytes +
                                            k * layout.weightBits / 8));
  };
  Values registers;
  if (!op.getFormat()) {
    for (int k = first; k < first + sliceDepth; k += kMmaSize)
      registers.append(loadAt(k));
    return registers;
  }

  // A slice has two runs, and the thread two rows in each.
  SmallVector<Codes> codes;
  if (layout.weightBits == 4) {
    for (Value word : loadAt(first))
      codes.push_back({b(word)});
  } else {
    for (int64_t index = 0; index < 4; ++index) {
      Int row = top + lane / 4 + index % 2 * kFragmentSize;
      Int byte = lane % 4 * kVectorElements + (first + index / 2 * kRunLength);
      Value words = LLVM::LoadOp::create(b, VectorType::get(2, b.getI32Type()),
                                         b.offset(panel, row * pitch + byte),
                                         kVectorElements);
      codes.push_back({b(vector::ExtractOp::create(b, words, 0)),
                       b(vector::ExtractOp::create(b, words, 1))});
    }
  }
  PairDecoder decoder(b, op.getFormatAttr(), element);
  for (int run : {0, 1})
    for (int pair = 0; pair < kPairsPerRun; ++pair)
      for (int row : {0, 1})
        registers.push_back(
            decoder.decode(codes[2 * run + row], pair,
                           decoder.getScale(scales[2 * block + row],
                                            first + run * kRunLength)));
  return registers;
}

Value MainLoop::multiply(Value sums, ValueRange weights, ValueRange rows) {
  auto asOperands = [&](ValueRange words) {
    return llvm::map_to_vector(words, [&](Value word) -> Value {
      if (element.isBF16())
        return word;
      return LLVM::BitcastOp::create(b, VectorType::get(2, element), word);
    });
  };
  Values results = vector::ToElementsOp::create(b, sums).getResults();
  auto type = element.isBF16() ? NVVM::MMATypes::bf16 : NVVM::MMATypes::f16;
  Value product = NVVM::MmaOp::create(
      b,
      LLVM::LLVMStructType::getLiteral(
          b.getContext(), SmallVector<Type>(results.size(), b.getF32Type())),
      asOperands(weights), asOperands(rows), results,
      ArrayRef<int64_t>{kMmaSize, kFragmentSize, kMmaSize},
      /*b1Op=*/std::nullopt, /*intOverflow=*/std::nullopt,
      std::array{type, type},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  for (auto [index, result] : llvm::enumerate(results))
    result = LLVM::ExtractValueOp::create(b, product, index);
  return vector::FromElementsOp::create(b, sums.getType(), results);
}

void MainLoop::multiplyStage(Int stage, ValueRange scales, Values &sums) {
  Value panel = addressStage(stage);
  int64_t pitch = layout.rows.getPitch();
  Value rows = addressFragments(b.offset(panel, layout.weights.getBytes()),
                                layout.rows.getPitch());
  size_t sumsPerStep = size_t{1} * schedule.step / kFragmentSize * blocks;
  for (int first = 0; first < schedule.depth; first += sliceDepth) {
    SmallVector<Values, 2> weights;
    for (int block = 0; block < blocks; ++block)
      weights.push_back(loadWeights(panel, block, first, scales));

    auto multiplyRows = [&](int64_t top, Values own) {
      for (int64_t k = 0; k < sliceDepth; k += kMmaSize) {
        Value *next = own.begin();
        for (int64_t row = top; row < top + schedule.step; row += kMmaSize) {
          Values words = loadMatrices(
              b.offset(rows, row * pitch + (first + k) * kElementBytes));
          for (size_t half : {0, 2})
            for (ValueRange block : weights) {
              *next = multiply(*next, block.slice(k / 4, 4),
                               ValueRange(words).slice(half, 2));
              ++next;
            }
        }
      }
      return own;
    };
    // A ragged tile skips the steps that it lacks.
    for (int64_t top = 0; top < schedule.rows; top += schedule.step) {
      auto own = MutableArrayRef(sums).slice(top / schedule.step * sumsPerStep,
                                             sumsPerStep);
      auto choice = scf::IfOp::create(
          b, top == 0 ? b.constant(b.getI1Type(), 1) : tile.count > top,
          [&](OpBuilder &, Location) {
            scf::YieldOp::create(b, multiplyRows(top, Values(own)));
          },
          [&](OpBuilder &, Location) { scf::YieldOp::create(b, own); });
      llvm::copy(choice.getResults(), own.begin());
    }
  }
}

Values MainLoop::build() {
  int ahead = schedule.stages - 1;
  b.forEach(b.i32(0), ahead, 1, [&](Int stage) { loadStage(stage); });
  size_t count = size_t{1} * schedule.rows / kFragmentSize * blocks;
  Values state(count, b.zero(VectorType::get(4, b.getF32Type())));
  state.append(loadScales(b.i32(0)));
  state = b.fold(b.i32(0), stagesPerTile, 1, state,
                 [&](Int stage, ValueRange last) {
                   NVVM::CpAsyncWaitGroupOp::create(b, ahead - 1);
                   // Now all have this stage, and none still reads the last.
                   gpu::BarrierOp::create(b);
                   loadStage(stage + ahead);
                   Values scales = loadScales(stage + 1);
                   Values next = last.take_front(count);
                   multiplyStage(stage, last.drop_front(count), next);
                   next.append(scales);
                   return next;
                 });
  state.truncate(count);
  return state;
}

Values ampere::emitMainLoop(AddressBuilder &b, MatmulOp op, const Tile &tile,
                            Value sharedMemory) {
  return MainLoop(b, op, tile, sharedMemory).build();
}
