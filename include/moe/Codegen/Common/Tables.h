//===- Tables.h - Small matrices that every target can fill -----*- C++ -*-===//

#ifndef MOE_CODEGEN_COMMON_TABLES_H
#define MOE_CODEGEN_COMMON_TABLES_H

#include "mlir/IR/Builders.h"

namespace mlir::moe {

/// Builds a matrix with as many rows as `like` has or says, from each element's
/// indices. A vector of that length has a null column.
Value tabulate(ImplicitLocOpBuilder &b, Type type, Value like,
               function_ref<Value(Value row, Value column)> element);

/// Builds a vector with a value for each of `width` columns.
Value tabulateColumns(ImplicitLocOpBuilder &b, int64_t width, Type type,
                      function_ref<Value(Value column)> element);

/// Returns `tensor[indices]`, or `otherwise` if the index of `dim`, whose size
/// is static, is out of range.
Value createCheckedExtract(ImplicitLocOpBuilder &b, Value tensor,
                           SmallVector<Value> indices, int64_t dim,
                           TypedAttr otherwise);

/// Returns the result of a `moe.lookup`.
Value createLookup(ImplicitLocOpBuilder &b, Value table, Value indices);

/// Returns the result of a `moe.padding`.
Value createPadding(ImplicitLocOpBuilder &b, Value tokens, Value count);

/// Returns the result of a `moe.map_ids`, whose optional operands may be null.
Value createMappedIds(ImplicitLocOpBuilder &b, Value ids, Value expertMap,
                      Value padding);

/// These return the results of a `moe.save_rows` and of a `moe.restore_rows`,
/// whose first sizes they take.
Value createSavedRows(ImplicitLocOpBuilder &b, Value rows,
                      RankedTensorType type, Value tokens);
Value createRestoredRows(ImplicitLocOpBuilder &b, Value saved, Value rows);

} // namespace mlir::moe

#endif // MOE_CODEGEN_COMMON_TABLES_H
