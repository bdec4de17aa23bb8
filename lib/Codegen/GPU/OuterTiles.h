//===- OuterTiles.h - The tiles of an outer product -------------*- C++ -*-===//

#ifndef MOE_LIB_CODEGEN_GPU_OUTERTILES_H
#define MOE_LIB_CODEGEN_GPU_OUTERTILES_H

#include "moe/Codegen/Common/KernelBuilder.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moegpu {

/// A part of one matrix of the output, and the rows that it is summed over.
struct OuterTile {
  Int matrix, top, left;
  Int firstRow, rows;
};

/// Numbers the tiles of `height` x `width`. Those of a matrix are neighbours,
/// so that they find their rows in L2.
struct OuterTiles {
  int64_t count() const;
  OuterTile locate(KernelBuilder &b, Int index) const;
  std::string getKernelName() const;

  mutable OuterProductOp op;
  int height, width;
};

} // namespace mlir::moegpu

#endif // MOE_LIB_CODEGEN_GPU_OUTERTILES_H
