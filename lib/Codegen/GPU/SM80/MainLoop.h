//===- MainLoop.h - Summing a tile with mma.sync ----------------*- C++ -*-===//
//
// The weights are the mma's A operand, so that a tile can have few rows. Each
// warp multiplies its own *blocks* of 16 weight rows by all of the tile's rows.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_LIB_CODEGEN_GPU_SM80_MAINLOOP_H
#define MOE_LIB_CODEGEN_GPU_SM80_MAINLOOP_H

#include "../TileWalk.h"
#include "moe/Codegen/Common/AddressBuilder.h"

namespace mlir::moegpu::ampere {

/// An mma has this many weight rows, and this depth.
constexpr int kMmaSize = 16;
constexpr int kWarpsPerConsumer = 4;

inline int countThreads(const Schedule &schedule) {
  return schedule.consumers * kWarpsPerConsumer * kWarpSize;
}

inline int countBlocksPerWarp(const Schedule &schedule) {
  return schedule.subtileN / (kWarpsPerConsumer * kMmaSize);
}

/// Returns where in the tile this thread's n-th weight row lies. It has two in
/// each block.
inline Int getOwnWeightRow(KernelBuilder &b, const Schedule &schedule, int n) {
  return b.warpId() * (schedule.subtileN / kWarpsPerConsumer) + b.laneId() / 4 +
         int64_t{n} * kFragmentSize;
}

/// Shared memory holds the stages, and after a tile's last, some of its sums.
struct SharedLayout {
  struct Panel {
    /// Padding puts the same vector of eight lines into different banks.
    int getPitch() const { return lineBytes + kVectorBytes; }
    int getBytes() const { return lines * getPitch(); }

    int lines, lineBytes;
  };

  SharedLayout(MatmulOp op, const Schedule &schedule);

  int weightBits;
  Panel weights, rows, sums;
  int stageBytes;
  /// The last word holds the index of the block's next tile.
  int totalBytes;
};

/// Makes the whole block sum `tile` over K. Returns a `vector<4xf32>` for each
/// 8 rows and each of the warp's blocks. It holds the rows `2 * (lane % 4)` and
/// the next for one of the thread's weight rows, and then for the other.
KernelBuilder::Values emitMainLoop(AddressBuilder &b, MatmulOp op,
                                   const Tile &tile, Value sharedMemory);

} // namespace mlir::moegpu::ampere

#endif // MOE_LIB_CODEGEN_GPU_SM80_MAINLOOP_H
