//===- PerToken.h - A block's parts between its products --------*- C++ -*-===//

#ifndef MOE_LIB_IMPORT_PERTOKEN_H
#define MOE_LIB_IMPORT_PERTOKEN_H

#include "mlir/IR/Builders.h"
#include "moe/Model/LayerSpec.h"

namespace mlir::moe {

using BodyFn = function_ref<Value(ImplicitLocOpBuilder &, ValueRange)>;

/// Gives `op` a scalar body.
void buildBody(Operation *op, unsigned numArguments, BodyFn build);

/// The result has the shape of the first input.
Value buildElementwise(ImplicitLocOpBuilder &b, Type element, ValueRange inputs,
                       BodyFn build);

/// `gain` is a vector, or has a row for each of `rows`.
Value buildNorm(ImplicitLocOpBuilder &b, const NormSpec &norm, Value rows,
                Value gain, Type element);

/// Column n of a row becomes its `order[n]`. That may differ from row to row.
Value buildReordering(ImplicitLocOpBuilder &b, Value rows, Value order);

/// Multiplies each slot's weight by its expert's scale.
Value buildScaledWeights(ImplicitLocOpBuilder &b, Value ids, Value weights,
                         Value scales);

/// Returns, for each of two slots, the softmax of its logit among those that
/// the first has left and that lie within `nearness` of it.
Value buildNearSoftmax(ImplicitLocOpBuilder &b, Value logits, Value ids,
                       float nearness);

/// Returns `count` columns of `rows`, from `first` on.
Value buildColumns(ImplicitLocOpBuilder &b, Value rows, int64_t first,
                   int64_t count);

/// Scales each token's weights so that they sum to `total[0]` over both
/// matrices.
void normalizeTogether(ImplicitLocOpBuilder &b, Value &first, Value &second,
                       Value total);

/// Returns a column with the weight of each token's ids from `first` up to
/// `end`.
Value buildWeightOfIds(ImplicitLocOpBuilder &b, Value ids, Value weights,
                       int64_t first, int64_t end);

} // namespace mlir::moe

#endif // MOE_LIB_IMPORT_PERTOKEN_H
