//===- Elementwise.h - Building ops with scalar bodies ----------*- C++ -*-===//

#ifndef MOE_CODEGEN_COMMON_ELEMENTWISE_H
#define MOE_CODEGEN_COMMON_ELEMENTWISE_H

#include "mlir/IR/Builders.h"

namespace mlir::moe {

using BodyFn = function_ref<Value(ImplicitLocOpBuilder &, ValueRange)>;

/// Gives `op` a scalar body.
void buildBody(Operation *op, unsigned numArguments, BodyFn build);

/// The result has the shape of the first input.
Value buildElementwise(ImplicitLocOpBuilder &b, Type element, ValueRange inputs,
                       BodyFn build);

/// Returns true if `body` yields the sum of its two arguments.
bool isPlainSum(Region &body);

} // namespace mlir::moe

#endif // MOE_CODEGEN_COMMON_ELEMENTWISE_H
