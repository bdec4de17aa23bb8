//===- Hardware.h - Facts about Hopper --------------------------*- C++ -*-===//

#ifndef MOE_DIALECT_MOEGPU_IR_HARDWARE_H
#define MOE_DIALECT_MOEGPU_IR_HARDWARE_H

namespace mlir::moegpu {

constexpr int kWarpSize = 32;
constexpr int kWarpsPerGroup = 4;
constexpr int kWarpgroupSize = kWarpsPerGroup * kWarpSize;

/// The most shared memory that one block can have.
constexpr int kMaxSharedBytes = 227 * 1024;

/// The size of the tensor cores' operands, bf16 and f16.
constexpr int kElementBytes = 2;

/// The widest access of a thread, to which TMA also needs rows aligned.
constexpr int kVectorBytes = 16;
constexpr int kVectorElements = kVectorBytes / kElementBytes;

/// Operands lie in shared memory as panels: rows of one swizzled line each.
constexpr int kLineBytes = 128;
constexpr int kLineElements = kLineBytes / kElementBytes;

/// A wgmma multiplies 64 x 16 weights by up to 256 x 16 activations, and its
/// sums lie in registers as fragments of 8 x 8.
constexpr int kMmaWeightRows = 64;
constexpr int kMmaDepth = 16;
constexpr int kMmaMaxRows = 256;
constexpr int kFragmentSize = 8;

constexpr int kTensorMapBytes = 128;
constexpr int kTensorMapAlignment = 64;

/// A gathering warpgroup copies this many rows' lines at once.
constexpr int kRowsPerGather = kWarpgroupSize * kVectorBytes / kLineBytes;

} // namespace mlir::moegpu

#endif // MOE_DIALECT_MOEGPU_IR_HARDWARE_H
