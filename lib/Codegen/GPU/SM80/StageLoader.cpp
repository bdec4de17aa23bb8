//===- StageLoader.cpp - Fetching a tile's operands -----------------------===//

#include "StageLoader.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/MatmulOperands.h"
#include "moe/Codegen/Common/WeightExpander.h"

using namespace mlir;
using namespace mlir::moegpu;
using namespace mlir::moegpu::ampere;
using Values = KernelBuilder::Values;

/// Returns `end - first`, or zero if that is negative.
static Int countBelow(Int first, Int end) { return end - first.min(end); }

StageLoader::StageLoader(AddressBuilder &b, MatmulOp op, const Tile &tile,
                         Value memory)
    : b(b), op(op), tile(tile), memory(memory), schedule(*op.getSchedule()),
      layout(op, schedule) {
  if (!op.getExpanded())
    planWeights();
  planRows();
  for (int n = 0; op.getFormat() && n < 2 * layout.blocks; ++n)
    scaleRows.push_back(addressWeights(
        op.getScales(), op.getSharedScales(),
        findWeightRow(op, tile.column, layout.getOwnWeightRow(b, n)) /
            op.getFormat()->getBlockRows()));
}

/// Returns the address of a row of the matrix that the tile's expert has.
Value StageLoader::addressWeights(Value routed, Value shared, Int row) {
  auto [matrix, expertBytes] = b.addressMatrix(routed);
  if (op.getTiles())
    matrix = b.offset(matrix, tile.expert.toI64() * expertBytes);
  if (shared)
    matrix = LLVM::SelectOp::create(b, Value(tile.expert < op.getNumExperts()),
                                    matrix, b.addressMatrix(shared).first);
  return b.offset(matrix, row.toI64() * getRowBytes(routed));
}

Value StageLoader::addressInput(Int line, int top) {
  Int row = (tile.row + line).toI64() + top;
  if (op.getSources())
    row =
        b(b.load(op.getSources(), tile.row + (line + top).min(tile.count - 1)))
            .toI64();
  return b.offset(b.addressMatrix(op.getInput()).first,
                  row * getRowBytes(op.getInput()));
}

Value StageLoader::addressStage(Int stage) {
  return b.offset(memory, stage % schedule.stages * layout.stageBytes);
}

/// Visits this thread's vectors. Their lines lie a constant `top` behind the
/// first, so that most addresses need no registers of their own.
void StageLoader::forEachVector(TileLayout::Panel panel,
                                function_ref<void(Vector)> visit) {
  int vectors = panel.lineBytes / kVectorBytes;
  int step = layout.threads / vectors;
  Int line = b.threadId() / vectors;
  Int byte = b.threadId() % vectors * kVectorBytes;
  for (int top = 0; top < panel.lines; top += step)
    visit({line, top, byte,
           line * panel.getPitch() + byte + int64_t{top} * panel.getPitch(),
           top + step <= panel.lines ? b.constant(b.getI1Type(), 1)
                                     : line < panel.lines - top});
}

void StageLoader::planWeights() {
  TileLayout::Panel panel = layout.weights;
  int64_t width = getRowBytes(op.getWeights());
  auto address = [&](Int row, Int byte, Int rowsBehind) {
    Value first = addressWeights(op.getWeights(), op.getSharedWeights(), row);
    return b.offset(b.offset(first, byte), rowsBehind.toI64() * width);
  };
  forEachVector(panel, [&](Vector own) {
    if (op.getTransposed()) {
      int64_t height = op.getWeights().getType().getShape().end()[-2];
      Int byte = own.byte + tile.column * kElementBytes;
      copies.push_back({own.isActive, b.i32(0), countBelow(byte, b.i32(width)),
                        own.place, address(own.line, byte, b.i32(own.top)),
                        kVectorBytes, schedule.depth * width,
                        countBelow(own.line + own.top, b.i32(height))
                            .ceilDiv(schedule.depth)});
    } else {
      Int top = b.i32(own.top), columns = b.i32(op.getColumns());
      copies.push_back(
          {own.isActive, findColumn(op, top),
           countBelow(tile.column + findColumn(op, own.line), columns),
           own.place,
           address(findWeightRow(op, tile.column, own.line), own.byte,
                   findWeightRow(op, b.i32(0), top)),
           kVectorBytes, panel.lineBytes,
           countBelow(own.byte, b.i32(width)).ceilDiv(panel.lineBytes)});
    }
    copies.back().isStreamed = schedule.streaming;
  });
}

void StageLoader::planRows() {
  TileLayout::Panel panel = layout.rows;
  int64_t width = op.getDepth() * layout.inputBytes;
  int start = layout.weights.getBytes();
  forEachVector(panel, [&](Vector own) {
    copies.push_back(
        {own.isActive, b.i32(own.top), countBelow(own.line, tile.count),
         own.place + start, b.offset(addressInput(own.line, own.top), own.byte),
         kVectorBytes, panel.lineBytes,
         countBelow(own.byte, b.i32(width)).ceilDiv(panel.lineBytes)});
  });
  if (!layout.group)
    return;
  Int line = b.threadId();
  int bytes = schedule.depth / layout.group * kScaleBytes;
  copies.push_back({line < panel.lines, line, tile.count,
                    line * panel.getPitch() + (start + panel.lineBytes),
                    b.offset(addressInput(line, 0), width), bytes, bytes,
                    b.i32(llvm::divideCeilSigned(width, panel.lineBytes))});
}

/// Makes L2 fetch the next stage's line too, which NVVM's op cannot. An
/// eviction policy would help as well, but ptxas miscompiles that before
/// CUDA 13.4.
static void copyFetchingAhead(AddressBuilder &b, ValueRange operands) {
  LLVM::InlineAsmOp::create(
      b, TypeRange(), operands,
      "cp.async.cg.shared.global.L2::256B [$0], [$1], 16, $2;", "r,l,r",
      /*has_side_effects=*/true, /*is_align_stack=*/false,
      LLVM::TailCallKind::None, /*asm_dialect=*/nullptr,
      /*operand_attrs=*/nullptr);
}

void StageLoader::expandWeights(Int stage) {
  WeightExpander expander(b, op, tile.expert, tile.column);
  Int k = stage * schedule.depth;
  Int pieces = (k < op.getDepth()).select(b.i32(expander.countPieces()), 0);
  b.forEach(b.threadId(), pieces, layout.threads, [&](Int piece) {
    expander.expand(
        piece, expander.load(piece, k), [&](Value words, Int line, Int column) {
          LLVM::StoreOp::create(
              b, words,
              b.offset(addressStage(stage), line * layout.weights.getPitch() +
                                                column * kElementBytes),
              kVectorBytes);
        });
  });
}

void StageLoader::copy(Int stage, size_t part, size_t parts) {
  Value start = addressStage(stage);
  for (size_t i = part * copies.size() / parts;
       i < (part + 1) * copies.size() / parts; ++i) {
    const Copy &copy = copies[i];
    b.when(copy.isActive, [&] {
      Value target = b.offset(start, copy.target);
      Value source = b.offset(copy.source, stage.toI64() * copy.stride);
      Int lines = (stage < copy.stages).select(copy.lines, 0);
      Int bytes = (copy.top < lines).select(b.i32(copy.bytes), 0);
      if (copy.isStreamed)
        return copyFetchingAhead(
            b, {LLVM::PtrToIntOp::create(b, b.getI32Type(), target), source,
                bytes});
      NVVM::CpAsyncOp::create(b, target, source, copy.bytes,
                              copy.bytes == kVectorBytes
                                  ? NVVM::LoadCacheModifierKind::CG
                                  : NVVM::LoadCacheModifierKind::CA,
                              bytes);
    });
  }
  if (part + 1 < parts)
    return;
  NVVM::CpAsyncCommitGroupOp::create(b);
  if (op.getExpanded())
    expandWeights(stage);
}

Values StageLoader::loadScales(Int stage) {
  return llvm::map_to_vector<6>(scaleRows, [&](Value row) -> Value {
    moe::FormatAttr format = op.getFormatAttr();
    int64_t bytes = format.getScaleBytes(getElementTypeOrSelf(op.getInput()));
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
