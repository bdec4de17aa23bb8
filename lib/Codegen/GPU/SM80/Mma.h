//===- Mma.h - A warp's fragments and their products ------------*- C++ -*-===//

#ifndef MOE_LIB_CODEGEN_GPU_SM80_MMA_H
#define MOE_LIB_CODEGEN_GPU_SM80_MMA_H

#include "TileLayout.h"
#include "moe/Codegen/Common/AddressBuilder.h"

namespace mlir::moegpu::ampere {

/// The registers of an mma's A operand, and the values of its result.
constexpr size_t kRegisters = 4;

/// Loads four fragments. Each 8 lanes give the addresses of one's lines.
KernelBuilder::Values loadMatrices(AddressBuilder &b, Value address,
                                   bool transposes = false);

/// Addresses two fragments side by side, and then the two below them.
Value addressFragments(AddressBuilder &b, Value panel, int pitch);

/// Returns the vector `sums` plus the product of these registers.
Value multiply(AddressBuilder &b, Type element, Value sums, ValueRange lhs,
               ValueRange rhs);

/// Returns the address of the block's first `bytes` of shared memory.
Value addressSharedMemory(AddressBuilder &b, int bytes);

} // namespace mlir::moegpu::ampere

#endif // MOE_LIB_CODEGEN_GPU_SM80_MMA_H
