//===- KernelOperands.h - The types that kernels take -----------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOEGPU_IR_KERNELOPERANDS_H
#define MOE_LIB_DIALECT_MOEGPU_IR_KERNELOPERANDS_H

#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

namespace mlir::moegpu {

/// These check the ranks, sizes and element types of the operands, on which the
/// rest of their op's verifier relies.
LogicalResult verifyOperands(MatmulOp op);
LogicalResult verifyOperands(EncodeOp op);

} // namespace mlir::moegpu

#endif // MOE_LIB_DIALECT_MOEGPU_IR_KERNELOPERANDS_H
