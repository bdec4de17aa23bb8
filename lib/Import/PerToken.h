//===- PerToken.h - A block's parts between its products --------*- C++ -*-===//

#ifndef MOE_LIB_IMPORT_PERTOKEN_H
#define MOE_LIB_IMPORT_PERTOKEN_H

#include "moe/Codegen/Common/Elementwise.h"
#include "moe/Model/LayerSpec.h"

namespace mlir::moe {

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

/// Returns rows of `type` that are 1 in the run of `rank` columns that the
/// token's id names, and otherwise 0.
Value buildAdapterMask(ImplicitLocOpBuilder &b, Value ids, Type type,
                       int64_t rank);

} // namespace mlir::moe

#endif // MOE_LIB_IMPORT_PERTOKEN_H
