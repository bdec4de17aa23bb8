//===- Formats.h - Quantised values in upstream ops -------------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_MOETOLINALG_FORMATS_H
#define MOE_LIB_CONVERSION_MOETOLINALG_FORMATS_H

#include "mlir/IR/Builders.h"
#include "moe/Dialect/Moe/IR/Moe.h"

namespace mlir::moe {

/// Returns the input of a quantised product as f32, with a matrix for each
/// weight of a byte. Under e4m3 it holds the quantised values times their
/// scales.
SmallVector<Value> prepareInput(ImplicitLocOpBuilder &b, MatmulOpInterface op);

/// What applies to a weight, as it is stored. A format may lack the last two.
struct BlockValues {
  Value scale, zeroPoint, channelScale;
};

/// Returns the weights that one element of `op`'s weights stands for, as f32.
SmallVector<Value> decodeWeights(ImplicitLocOpBuilder &b, MatmulOpInterface op,
                                 Value element, BlockValues block);

} // namespace mlir::moe

#endif // MOE_LIB_CONVERSION_MOETOLINALG_FORMATS_H
