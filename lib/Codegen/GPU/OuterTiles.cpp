//===- OuterTiles.cpp - The tiles of an outer product ---------------------===//

#include "OuterTiles.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::moegpu;

int64_t OuterTiles::count() const {
  return op.getNumMatrices() * llvm::divideCeilSigned(op.getHeight(), height) *
         llvm::divideCeilSigned(op.getColumns(), width);
}

OuterTile OuterTiles::locate(KernelBuilder &b, Int index) const {
  int64_t across = llvm::divideCeilSigned(op.getColumns(), width);
  int64_t down = llvm::divideCeilSigned(op.getHeight(), height);
  Int matrix = index / across / down;
  OuterTile tile = {matrix, index / across % down * height,
                    index % across * width, b.i32(0),
                    b.rowCount(op.getLhs()).toI32()};
  if (op.getOffsets()) {
    tile.firstRow = b(b.load(op.getOffsets(), matrix));
    tile.rows = b(b.load(op.getOffsets(), matrix + 1)) - tile.firstRow;
  }
  return tile;
}

std::string OuterTiles::getKernelName() const {
  return llvm::formatv("outer_product_m{0}_n{1}_{2}x{3}", op.getHeight(),
                       op.getColumns(), height, width);
}
