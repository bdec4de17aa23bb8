//===- MathExpansions.h - f32 functions in simpler ones ---------*- C++ -*-===//

#ifndef MOE_LIB_CODEGEN_COMMON_MATHEXPANSIONS_H
#define MOE_LIB_CODEGEN_COMMON_MATHEXPANSIONS_H

#include "mlir/IR/Builders.h"

namespace mlir::moe {

/// Builds the results of an f32 `math` op whose upstream expansion is missing,
/// imprecise or wrong for some inputs, and gives nothing for any other op. The
/// new ops are native, or are called only where upstream approximates them
/// well. With `keepExp`, `math.exp` counts as native.
SmallVector<Value> expandMathOp(OpBuilder &builder, Operation *op,
                                bool keepExp);

} // namespace mlir::moe

#endif // MOE_LIB_CODEGEN_COMMON_MATHEXPANSIONS_H
