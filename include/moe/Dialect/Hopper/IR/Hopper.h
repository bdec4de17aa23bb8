//===- Hopper.h - The hopper dialect ----------------------------*- C++ -*-===//

#ifndef MOE_DIALECT_HOPPER_IR_HOPPER_H
#define MOE_DIALECT_HOPPER_IR_HOPPER_H

#include "moe/Dialect/Hopper/IR/Hardware.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"
#include "llvm/Support/Error.h"

namespace mlir::moegpu::hopper {

/// How the main loop multiplies: by `hopper.mma`, `hopper.scaled_mma` or
/// `hopper.packed_mma`.
enum class MmaKind : uint8_t { Plain, Scaled, Packed };

/// `format` is null for weights of 16 bits.
MmaKind getMmaKind(moe::FormatAttr format);

/// Checks what does not depend on the matmul.
llvm::Error verifySchedule(const Schedule &schedule);

/// One warpgroup loads, and comes first.
inline int countThreads(const Schedule &schedule) {
  return (1 + schedule.consumers) * kWarpgroupSize;
}

/// The stages, their barriers and the mmas in flight.
struct PipelineResource : SideEffects::Resource::Base<PipelineResource> {
  StringRef getName() final { return "hopper.pipeline"; }
};

/// These mark the ops that only one role may have.
template <typename OpT>
struct LoaderOnly : OpTrait::TraitBase<OpT, LoaderOnly> {};
template <typename OpT>
struct ConsumerOnly : OpTrait::TraitBase<OpT, ConsumerOnly> {};

} // namespace mlir::moegpu::hopper

#include "moe/Dialect/Hopper/IR/HopperDialect.h.inc"

#define GET_TYPEDEF_CLASSES
#include "moe/Dialect/Hopper/IR/HopperTypes.h.inc"
#define GET_OP_CLASSES
#include "moe/Dialect/Hopper/IR/HopperOps.h.inc"

#endif // MOE_DIALECT_HOPPER_IR_HOPPER_H
