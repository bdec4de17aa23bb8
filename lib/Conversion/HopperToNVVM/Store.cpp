//===- Store.cpp - From accumulators to memory ----------------------------===//
//
// The sums are transposed with respect to the output. In a fragment of 8 x 8,
// lane l holds output column l / 4 of the rows 2 * (l % 4) and the next. For
// each 64 weight rows, a warp has a *strip* of such fragments for 8 weight rows
// and another for the next 8. Gating makes one strip of the two.
//
// In an upright tile the sums lie the right way round, and a warp has 16 rows.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "moe/Codegen/Common/ScalarMath.h"

using namespace mlir;
using namespace mlir::moegpu;

namespace {
/// Results in shared memory, and the threads that copy them to the output.
struct Staged {
  Value buffer;
  int rows;
  /// Where they start: in the tile, and in the output.
  Int firstRow, firstColumn;
  int threads;
};

class StoreLowering {
public:
  StoreLowering(TileBuilder &b, StoreOp op, Operands<StoreOp> operands);
  void build();

private:
  Value getSum(int weightRow, int index);
  Value mapPair(function_ref<Value(int, int)> getOperand);
  Value computePair(int weightRow, int firstRow);
  void storeDirectly(int firstRow, int rows);
  void synchronizeTeam();
  void stage(Value buffer, int firstRow, int rows);
  void drain(const Staged &staged);
  Value computeUprightPair(int half, int fragment);
  void storeUpright();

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

/// Runs the body twice. `getOperand` takes the run and the argument's number.
Value StoreLowering::mapPair(function_ref<Value(int, int)> getOperand) {
  SmallVector<Value> pair;
  for (int run : {0, 1}) {
    SmallVector<Value> sums{getOperand(run, 0)};
    if (op.isGated())
      sums.push_back(getOperand(run, 1));
    pair.push_back(moe::cloneScalarBody(b, op.getBody(), sums));
  }
  return moe::convertFloat(b,
                           vector::FromElementsOp::create(
                               b, VectorType::get(2, b.getF32Type()), pair),
                           element);
}

/// Returns this lane's two results of the fragment at `firstRow`.
Value StoreLowering::computePair(int weightRow, int firstRow) {
  return mapPair([&](int run, int isUp) {
    return getSum(weightRow + isUp, firstRow / kFragmentSize * 2 + run);
  });
}

/// Likewise, of the n-th fragment of results in 8 of the warp's rows.
Value StoreLowering::computeUprightPair(int half, int fragment) {
  int perBlock = ring.schedule.getSlab() / kFragmentSize;
  return mapPair([&](int run, int isUp) {
    int sums = op.isGated() ? 2 * fragment + isUp : fragment;
    return getSum(sums / perBlock * 2 + half, sums % perBlock * 2 + run);
  });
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

/// Stores a fragment for each of `pairs`. Each lane gives one row's address.
static void storeFragments(TileBuilder &b, Value address, ArrayRef<Value> pairs,
                           NVVM::MMALayout layout) {
  auto words = llvm::map_to_vector(pairs, [&](Value pair) -> Value {
    return LLVM::BitcastOp::create(b, b.getI32Type(), pair);
  });
  NVVM::StMatrixOp::create(
      b, address, words, layout,
      b.getAttr<NVVM::LdStMatrixShapeAttr>(kFragmentSize, kFragmentSize),
      NVVM::LdStMatrixEltType::B16);
}

/// Writes the results for some rows into `buffer`, the right way round.
void StoreLowering::stage(Value buffer, int firstRow, int rows) {
  Value line = b.offset(buffer, b.laneId() % rows * ring.layout.stagingPitch);
  for (auto [weightRow, stripColumn] : strips) {
    SmallVector<Value> pairs;
    for (int top = firstRow; top < firstRow + rows; top += kFragmentSize)
      pairs.push_back(computePair(weightRow, top));
    storeFragments(b,
                   b.offset(line, (columnInTeam + stripColumn) * kElementBytes),
                   pairs, NVVM::MMALayout::col);
  }
}

/// Copies the results to the output in whole vectors. TMA could not stop at the
/// tile's last row, beyond which lie another expert's.
void StoreLowering::drain(const Staged &staged) {
  int rows = staged.rows;
  int vectorsPerRow =
      ring.type.getTeam() * ring.type.getStagedColumns() / kVectorElements;
  int rowsPerPass = staged.threads / vectorsPerRow;
  Int thread = (b.threadId() - kWarpgroupSize) % staged.threads;
  Int ownRow = thread / vectorsPerRow;
  Int inTeam = thread % vectorsPerRow * kVectorElements;
  Int ownColumn = staged.firstColumn + inTeam;

  auto type = VectorType::get(kVectorBytes / 4, b.getI32Type());
  // All passes share one address, which lives in a register through the mma.
  int stagingPitch = ring.layout.stagingPitch;
  Value source = b.offset(staged.buffer, ownRow % rows * stagingPitch +
                                             inTeam * kElementBytes);
  SmallVector<Value> vectors;
  for (int top = 0; top < rows; top += rowsPerPass)
    vectors.push_back(b.loadShared(type, b.offset(source, top * stagingPitch)));

  auto [matrix, pitch] = b.addressMatrix(output);
  Int inTile = staged.firstRow + ownRow;
  Value target = b.offset(matrix, (row + inTile).toI64() * pitch +
                                      ownColumn.toI64() * kElementBytes);
  int top = 0;
  for (Value vector : vectors) {
    Int isInside = (ownRow < rows) & (inTile + top < count);
    if (QuantizationAttr quantization = op.getQuantizationAttr()) {
      StoreQuantizedOp::create(
          b,
          LLVM::BitcastOp::create(b, VectorType::get(kVectorElements, element),
                                  vector),
          op.getScale() ? operands.getScale().front() : Value(), output,
          row + inTile + top, ownColumn, isInside, quantization);
    } else {
      Value address = b.offset(target, pitch * top);
      b.when(isInside & (ownColumn < moe::getWidth(output)),
             [&] { LLVM::StoreOp::create(b, vector, address, kVectorBytes); });
    }
    top += rowsPerPass;
  }
}

/// Each warp takes 8 rows at a time through a staging buffer of its own.
void StoreLowering::storeUpright() {
  constexpr int kFragmentsAtOnce = 4;
  int columns = ring.type.getStagedColumns();
  int tileColumns = ring.schedule.getWeightRows() / (op.isGated() ? 2 : 1);
  int pitch = ring.layout.stagingPitch;
  Value buffer = b.offset(ring.stagingBuffer(team, 0),
                          b.warpId() % kWarpsPerGroup * kFragmentSize * pitch);
  Value line = b.offset(buffer, b.laneId() % kFragmentSize * pitch +
                                    b.laneId() / kFragmentSize * kVectorBytes);
  for (int half : {0, 1}) {
    Int top = team * kMmaWeightRows + b.getStripColumn(half, /*gated=*/false);
    b.when(top < count, [&] {
      for (int left = 0; left < tileColumns; left += columns) {
        NVVM::SyncWarpOp::create(b, b.i32(-1));
        SmallVector<Value> pairs;
        for (int own = 0; own < columns; own += kFragmentSize)
          pairs.push_back(
              computeUprightPair(half, (left + own) / kFragmentSize));
        for (size_t first = 0; first < pairs.size(); first += kFragmentsAtOnce)
          storeFragments(b, b.offset(line, first * kVectorBytes),
                         ArrayRef(pairs).slice(first, kFragmentsAtOnce),
                         NVVM::MMALayout::row);
        NVVM::SyncWarpOp::create(b, b.i32(-1));
        drain({buffer, kFragmentSize, top, column + left, kWarpSize});
      }
    });
  }
}

void StoreLowering::build() {
  if (ring.schedule.getUpright())
    return storeUpright();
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
      drain({buffer, rows, b.i32(top), column - columnInTeam, teamThreads});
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
