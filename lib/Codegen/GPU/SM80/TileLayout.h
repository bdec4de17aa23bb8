//===- TileLayout.h - Where a tile lies in a block --------------*- C++ -*-===//
//
// The weights are the mma's A operand, so that a tile can have few rows.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_LIB_CODEGEN_GPU_SM80_TILELAYOUT_H
#define MOE_LIB_CODEGEN_GPU_SM80_TILELAYOUT_H

#include "moe/Codegen/Common/AddressBuilder.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moegpu::ampere {

/// An mma has this many weight rows, and this many bytes of depth.
constexpr int kMmaSize = 16;
constexpr int kMmaBytes = 32;
constexpr int kWarpsPerConsumer = 4;

struct TileLayout {
  /// A matrix in shared memory.
  struct Panel {
    /// Padding puts the same vector of eight lines into different banks. That
    /// of a quantised row holds its scales.
    int getPitch() const { return lineBytes + kVectorBytes; }
    int getBytes() const { return lines * getPitch(); }

    int lines, lineBytes;
  };

  TileLayout(MatmulOp op, const Schedule &schedule);

  /// Returns the first of this warp's weight rows, and of its rows.
  Int getFirstWeightRow(KernelBuilder &b) const {
    return b.warpId() / rowWarps * (int64_t{blocks} * kMmaSize);
  }
  Int getFirstRow(KernelBuilder &b) const {
    return b.warpId() % rowWarps * kMmaSize;
  }
  /// Returns this thread's n-th weight row. It has two in each block.
  Int getOwnWeightRow(KernelBuilder &b, int n) const {
    return getFirstWeightRow(b) + b.laneId() / 4 + int64_t{n} * kFragmentSize;
  }

  int threads;
  /// The warps that share their weights, and take 16 rows each in turn.
  int rowWarps;
  /// A warp's *blocks* of 16 weight rows.
  int blocks;
  int weightBits, inputBytes;
  /// The values of a row that share a scale, or 0 if it is not quantised.
  int group;

  /// Shared memory holds the stages, and after a tile's last, some of its sums.
  Panel weights, rows, sums;
  int stageBytes;
  /// The last word holds the index of the block's next tile.
  int totalBytes;
};

} // namespace mlir::moegpu::ampere

#endif // MOE_LIB_CODEGEN_GPU_SM80_TILELAYOUT_H
