//===- Hardware.h - Facts about every NVIDIA GPU ----------------*- C++ -*-===//

#ifndef MOE_DIALECT_MOEGPU_IR_HARDWARE_H
#define MOE_DIALECT_MOEGPU_IR_HARDWARE_H

#include <cstdint>

namespace mlir::moegpu {

constexpr int kWarpSize = 32;

/// The size of bf16 and f16, and of the scale of a quantised row's group.
constexpr int kElementBytes = 2;
constexpr int kScaleBytes = 4;

/// The least that `cp.async` copies.
constexpr int kWordBytes = 4;

/// The widest access of a thread.
constexpr int kVectorBytes = 16;
constexpr int kVectorElements = kVectorBytes / kElementBytes;

/// A cache line, and the width of shared memory's banks.
constexpr int kLineBytes = 128;
constexpr int kLineElements = kLineBytes / kElementBytes;

constexpr int64_t padToLine(int64_t bytes) {
  return (bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
}

/// The tensor cores' accumulators lie in registers as fragments of 8 x 8.
constexpr int kFragmentSize = 8;

/// The weights of 4 bits in one vector, which four lanes unpack together.
constexpr int kRunLength = 2 * kVectorBytes;

} // namespace mlir::moegpu

#endif // MOE_DIALECT_MOEGPU_IR_HARDWARE_H
