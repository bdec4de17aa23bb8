//===- MoeGPU.h - The moe_gpu dialect ---------------------------*- C++ -*-===//

#ifndef MOE_DIALECT_MOEGPU_IR_MOEGPU_H
#define MOE_DIALECT_MOEGPU_IR_MOEGPU_H

#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Dialect/MoeGPU/IR/Hardware.h"
#include "moe/Dialect/MoeGPU/IR/Schedule.h"
#include "moe/Support/Limits.h"

namespace mlir::moegpu {

class MatmulGenerator;

/// The columns of a plan's `tiles`. The width makes an entry one vector.
enum TileField { kTileExpert, kTileRow, kTileCount, kTilePlace, kTileWidth };

/// An expert's tiles form one *series*, or several if they are more than this.
/// Tile i of a series of n has the place (n - 1) * kMaxSeries + i.
constexpr int kMaxSeries = 1024;

/// The most blocks that order slots; `scratch` holds a histogram for each.
constexpr int kMaxOrderBlocks = 128;

/// Two counters for each expert must fit in shared memory.
constexpr int kMaxExperts = moe::kMaxExperts;
static_assert(2 * kMaxExperts * sizeof(int32_t) <= 128 * 1024);

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

/// A kernel op reads its input buffers and writes its destinations.
void getKernelEffects(Operation *op, Effects &effects);

/// Returns how many arguments a body takes from `input` for each of `width`
/// columns. Under gating, an input of twice that width gives two: gate and up.
unsigned countArguments(Value input, std::optional<moe::Gating> gating,
                        int64_t width);
unsigned countArguments(ValueRange inputs, std::optional<moe::Gating> gating,
                        int64_t width);

} // namespace mlir::moegpu

#include "moe/Dialect/MoeGPU/IR/MoeGPUDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "moe/Dialect/MoeGPU/IR/MoeGPUAttrs.h.inc"
#define GET_OP_CLASSES
#include "moe/Dialect/MoeGPU/IR/MoeGPUOps.h.inc"

namespace mlir::moegpu {

/// Returns true if a linalg op takes the result of `map`, or one that other
/// maps make of it. They can all become one kernel.
bool feedsLinalg(MapOp map);

} // namespace mlir::moegpu

#endif // MOE_DIALECT_MOEGPU_IR_MOEGPU_H
