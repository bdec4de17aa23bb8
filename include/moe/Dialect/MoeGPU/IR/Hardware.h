//===- Hardware.h - Facts about Hopper --------------------------*- C++ -*-===//

#ifndef MOE_DIALECT_MOEGPU_IR_HARDWARE_H
#define MOE_DIALECT_MOEGPU_IR_HARDWARE_H

#include <cstdint>

namespace mlir::moegpu {

constexpr int kWarpSize = 32;
constexpr int kWarpsPerGroup = 4;
constexpr int kWarpgroupSize = kWarpsPerGroup * kWarpSize;

/// The registers of a multiprocessor.
constexpr int kRegisters = 64 * 1024;

/// The most shared memory that one block can have.
constexpr int kMaxSharedBytes = 227 * 1024;

constexpr int kL2Bytes = 50 * 1024 * 1024;

/// The size of bf16 and f16, and of the scale of a quantised row's group.
constexpr int kElementBytes = 2;
constexpr int kScaleBytes = 4;

/// The least that `cp.async` copies.
constexpr int kWordBytes = 4;

/// The widest access of a thread, to which TMA also needs rows aligned.
constexpr int kVectorBytes = 16;
constexpr int kVectorElements = kVectorBytes / kElementBytes;

/// Operands lie in shared memory as panels: rows of one swizzled line each.
constexpr int kLineBytes = 128;
constexpr int kLineElements = kLineBytes / kElementBytes;

constexpr int64_t padToLine(int64_t bytes) {
  return (bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
}

/// A wgmma multiplies 64 rows of weights by up to 256 of activations, over 32
/// bytes of each, and its sums lie in registers as fragments of 8 x 8.
constexpr int kMmaWeightRows = 64;
constexpr int kMmaDepthBytes = 32;
constexpr int kMmaMaxRows = 256;
constexpr int kFragmentSize = 8;

/// What a consumer's registers hold beside addresses and counters.
constexpr int kMaxSumsPerThread = 192;

constexpr int kTensorMapBytes = 128;
constexpr int kTensorMapAlignment = 64;

/// A gathering warpgroup copies this many rows' lines at once.
constexpr int kRowsPerGather = kWarpgroupSize * kVectorBytes / kLineBytes;

} // namespace mlir::moegpu

#endif // MOE_DIALECT_MOEGPU_IR_HARDWARE_H
