//===- Hardware.h - Facts about Hopper --------------------------*- C++ -*-===//

#ifndef MOE_DIALECT_HOPPER_IR_HARDWARE_H
#define MOE_DIALECT_HOPPER_IR_HARDWARE_H

#include "moe/Dialect/MoeGPU/IR/Hardware.h"

namespace mlir::moegpu::hopper {

constexpr int kWarpsPerGroup = 4;
constexpr int kWarpgroupSize = kWarpsPerGroup * kWarpSize;

/// The registers of a multiprocessor.
constexpr int kRegisters = 64 * 1024;

/// The most shared memory that one block can have.
constexpr int kMaxSharedBytes = 227 * 1024;

/// A wgmma multiplies 64 rows of weights by up to 256 of activations, over 32
/// bytes of each.
constexpr int kMmaWeightRows = 64;
constexpr int kMmaDepthBytes = 32;
constexpr int kMmaMaxRows = 256;

/// What a consumer's registers hold beside addresses and counters.
constexpr int kMaxSumsPerThread = 192;

constexpr int kTensorMapBytes = 128;
constexpr int kTensorMapAlignment = 64;

/// A gathering warpgroup copies this many rows' lines at once.
constexpr int kRowsPerGather = kWarpgroupSize * kVectorBytes / kLineBytes;

} // namespace mlir::moegpu::hopper

#endif // MOE_DIALECT_HOPPER_IR_HARDWARE_H
