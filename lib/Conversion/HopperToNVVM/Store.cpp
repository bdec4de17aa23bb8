//===- Store.cpp - From accumulators to memory ----------------------------===//
//
// The sums are transposed with respect to the output. In a fragment of 8 x 8,
// lane l holds output column l / 4 of the rows 2 * (l % 4) and the next. For
// each 64 weight rows, a warp has a *strip* of such fragments for 8 weight rows
// and another for the next 8. Gating makes one strip of the two.
//
// In an unswapped tile the sums lie the right way round, and a warp has 16
// rows.
//
//===----------------------------------------------------------------------===//

#include "Decoding.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "moe/Codegen/Common/MatmulOperands.h"
#include "moe/Codegen/Common/ScalarMath.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::hopper;

namespace {
/// Results in shared memory, and the threads that copy them to the output.
struct Staged {
  Value buffer;
  int rows;
  /// Where they start: in the tile, and in the output.
  Int firstRow, firstColumn;
  int threads;
};

struct Strip {
  /// The first of this thread's weight rows that it is made of.
  int weightRow;
  Int column;
};

/// Where a result lies, from the store's first row and column.
struct Place {
  Int row, column;
};

class StoreLowering {
public:
  StoreLowering(TileBuilder &b, StoreOp op, Operands<StoreOp> operands);
  void build();

private:
  Value getSum(int weightRow, int index);
  void loadInputs(Place place, SmallVectorImpl<Value> &arguments);
  Value mapPair(function_ref<Value(int, bool isUp)> getOperand,
                function_ref<Place(int)> locate);
  Value computePair(const Strip &strip, int firstRow);
  void storeDirectly(int firstRow, int rows);
  void synchronizeTeam();
  void stage(Value buffer, int firstRow, int rows);
  void drain(const Staged &staged);
  Value computeUnswappedPair(int half, Int top, int fragment);
  void storeUnswapped();

  TileBuilder &b;
  StoreOp op;
  Operands<StoreOp> operands;
  Pipeline pipeline;
  Value output;
  Type element;
  Int row, column, count;
  /// The consumers that stage their subtiles side by side, and where this one's
  /// columns start among theirs.
  Int team, columnInTeam;
  int teamThreads;
  SmallVector<Strip> strips;
  SmallVector<Value> channelScales;
};
} // namespace

StoreLowering::StoreLowering(TileBuilder &b, StoreOp op,
                             Operands<StoreOp> operands)
    : b(b), op(op), operands(operands), pipeline(getPipeline(b, op, operands)),
      output(operands.getOutput().front()),
      element(op.getEncoding() ? op.getEncoding()->getElement()
                               : op.getOutput().getType().getElementType()),
      row(b(operands.getRow().front())),
      // If LLVM saw that a narrow output leaves some sums unused, ptxas would
      // break up their registers and serialise the mma.
      column(b.broadcast(b(operands.getColumn().front()))),
      count(b(operands.getCount().front())),
      team(b.consumerId() / pipeline.type.getTeam()),
      columnInTeam(b.consumerId() % pipeline.type.getTeam() *
                   pipeline.type.getStagedColumns()),
      teamThreads(pipeline.type.getTeam() * kWarpgroupSize) {
  int weightRows = op.getAcc().getType().getWeightRowsPerThread();
  for (int first = 0; first < weightRows; first += op.isGated() ? 2 : 1)
    strips.push_back({first, getStripColumn(b, first, op.isGated())});
  for (ValueRange scale : operands.getChannelScales())
    channelScales.push_back(makeUpForDecoding(b, pipeline.type, scale.front()));
}

/// Returns the sum of one of this thread's weight rows and its n-th row.
Value StoreLowering::getSum(int weightRow, int index) {
  Value sum = LLVM::ExtractValueOp::create(b, operands.getAcc()[weightRow / 2],
                                           index / 2 * 4 + weightRow % 2 * 2 +
                                               index % 2);
  if (!channelScales.empty())
    sum = arith::MulFOp::create(b, sum, channelScales[weightRow]);
  if (op.getBias().empty())
    return sum;
  return arith::AddFOp::create(b, sum, operands.getBias()[weightRow].front());
}

/// Loads what the epilogue takes from its inputs. A place outside the tile gets
/// that of a neighbour within, as nothing is stored there.
void StoreLowering::loadInputs(Place place, SmallVectorImpl<Value> &arguments) {
  Int inputRow = row + place.row.min(count - 1);
  for (ValueRange input : operands.getInputs())
    arguments.append(loadEpilogueInput(b, input.front(), op.getGating(),
                                       op.getColumns(), inputRow,
                                       column + place.column));
}

/// Runs the epilogue twice. Both callbacks take the number of the run.
Value StoreLowering::mapPair(function_ref<Value(int, bool isUp)> getOperand,
                             function_ref<Place(int)> locate) {
  SmallVector<Value> pair;
  for (int run : {0, 1}) {
    SmallVector<Value> arguments{getOperand(run, false)};
    if (op.isGated())
      arguments.push_back(getOperand(run, true));
    if (!op.getInputs().empty())
      loadInputs(locate(run), arguments);
    pair.push_back(moe::cloneScalarBody(b, op.getEpilogue(), arguments));
  }
  return moe::convertFloat(b,
                           vector::FromElementsOp::create(
                               b, VectorType::get(2, b.getF32Type()), pair),
                           element);
}

/// Returns this lane's two results of a strip's fragment at `firstRow`.
Value StoreLowering::computePair(const Strip &strip, int firstRow) {
  return mapPair(
      [&](int run, bool isUp) {
        return getSum(strip.weightRow + isUp,
                      firstRow / kFragmentSize * 2 + run);
      },
      [&](int run) -> Place {
        return {b.laneId() % 4 * 2 + (firstRow + run),
                strip.column + b.laneId() / 4};
      });
}

/// Likewise, of the n-th fragment in the half of the warp's rows from `top` on.
Value StoreLowering::computeUnswappedPair(int half, Int top, int fragment) {
  int perBlock = pipeline.schedule.subtileN / kFragmentSize;
  return mapPair(
      [&](int run, bool isUp) {
        int sums = op.isGated() ? 2 * fragment + isUp : fragment;
        return getSum(sums / perBlock * 2 + half, sums % perBlock * 2 + run);
      },
      [&](int run) -> Place {
        return {top + b.laneId() / 4,
                b.laneId() % 4 * 2 + (fragment * kFragmentSize + run)};
      });
}

void StoreLowering::storeDirectly(int firstRow, int rows) {
  for (const Strip &strip : strips) {
    Int own = column + strip.column + b.laneId() / 4;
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
  Value line =
      b.offset(buffer, b.laneId() % rows * pipeline.layout.stagingPitch);
  for (const Strip &strip : strips) {
    SmallVector<Value> pairs;
    for (int top = firstRow; top < firstRow + rows; top += kFragmentSize)
      pairs.push_back(computePair(strip, top));
    storeFragments(
        b, b.offset(line, (columnInTeam + strip.column) * kElementBytes), pairs,
        NVVM::MMALayout::col);
  }
}

/// Copies the results to the output in whole vectors. TMA could not stop at the
/// tile's last row, beyond which lie another expert's.
void StoreLowering::drain(const Staged &staged) {
  int rows = staged.rows;
  int vectorsPerRow = pipeline.type.getTeam() *
                      pipeline.type.getStagedColumns() / kVectorElements;
  int rowsPerPass = staged.threads / vectorsPerRow;
  Int thread = (b.threadId() - kWarpgroupSize) % staged.threads;
  Int ownRow = thread / vectorsPerRow;
  Int inTeam = thread % vectorsPerRow * kVectorElements;
  Int ownColumn = staged.firstColumn + inTeam;

  auto type = VectorType::get(kVectorBytes / 4, b.getI32Type());
  // All passes share one address, which lives in a register through the mma.
  int stagingPitch = pipeline.layout.stagingPitch;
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
    if (RowEncodingAttr encoding = op.getEncodingAttr()) {
      StoreEncodedOp::create(
          b,
          LLVM::BitcastOp::create(b, VectorType::get(kVectorElements, element),
                                  vector),
          op.getScale() ? operands.getScale().front() : Value(), output,
          row + inTile + top, ownColumn, isInside, encoding);
    } else {
      Value address = b.offset(target, pitch * top);
      b.when(isInside & (ownColumn < moe::getWidth(output)),
             [&] { LLVM::StoreOp::create(b, vector, address, kVectorBytes); });
    }
    top += rowsPerPass;
  }
}

/// Each warp takes 8 rows at a time through a staging buffer of its own.
void StoreLowering::storeUnswapped() {
  constexpr int kFragmentsAtOnce = 4;
  int columns = pipeline.type.getStagedColumns();
  int tileColumns = pipeline.schedule.getWeightRows() / (op.isGated() ? 2 : 1);
  int pitch = pipeline.layout.stagingPitch;
  Value buffer = b.offset(pipeline.stagingBuffer(team, 0),
                          b.warpId() % kWarpsPerGroup * kFragmentSize * pitch);
  Value line = b.offset(buffer, b.laneId() % kFragmentSize * pitch +
                                    b.laneId() / kFragmentSize * kVectorBytes);
  for (int half : {0, 1}) {
    Int top = team * kMmaWeightRows + getStripColumn(b, half, /*gated=*/false);
    b.when(top < count, [&] {
      for (int left = 0; left < tileColumns; left += columns) {
        NVVM::SyncWarpOp::create(b, b.i32(-1));
        SmallVector<Value> pairs;
        for (int own = 0; own < columns; own += kFragmentSize)
          pairs.push_back(
              computeUnswappedPair(half, top, (left + own) / kFragmentSize));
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
  if (pipeline.schedule.unswapped)
    return storeUnswapped();
  bool staged = op.isStaged();
  int rows = pipeline.layout.stagedRows;
  // The two buffers alternate, so one barrier a round keeps a round's writes
  // behind the reads of the round before last. This one covers the last tile's.
  if (staged)
    synchronizeTeam();
  for (int top = 0; top < op.getAcc().getType().getRows(); top += rows) {
    b.when(count > top, [&] {
      if (!staged)
        return storeDirectly(top, rows);
      Value buffer = pipeline.stagingBuffer(team, top / rows % 2);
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

void hopper::populateStorePatterns(RewritePatternSet &patterns,
                                   const TypeConverter &converter) {
  addLowering(patterns, converter, lowerStore);
}
