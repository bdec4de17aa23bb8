//===- Fragments.h - Where an accumulator lies in a tile --------*- C++ -*-===//

#ifndef MOE_DIALECT_HOPPER_UTILS_FRAGMENTS_H
#define MOE_DIALECT_HOPPER_UTILS_FRAGMENTS_H

#include "moe/Codegen/Common/KernelBuilder.h"
#include "moe/Dialect/Hopper/IR/Hardware.h"

namespace mlir::moegpu::hopper {

/// For each weight row of a thread, its warp makes a *strip* of 8 neighbouring
/// result columns, of which lane l has the (l / 4)-th. Returns where in the
/// subtile that strip starts. Gating makes one column of two weight rows.
inline Int getStripColumn(KernelBuilder &b, int weightRow, bool gated) {
  Int strip =
      b.warpId() % kWarpsPerGroup + int64_t{weightRow / 2} * kWarpsPerGroup;
  return (gated ? strip : strip * 2 + weightRow % 2) * kFragmentSize;
}

} // namespace mlir::moegpu::hopper

#endif // MOE_DIALECT_HOPPER_UTILS_FRAGMENTS_H
