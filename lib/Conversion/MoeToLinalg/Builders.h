//===- Builders.h - Short forms of linalg and tensor ops --------*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_MOETOLINALG_BUILDERS_H
#define MOE_LIB_CONVERSION_MOETOLINALG_BUILDERS_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"

namespace mlir::moe {

Value createIndex(ImplicitLocOpBuilder &b, int64_t value);

/// Returns the size of a tensor's first dimension.
Value createRowCount(ImplicitLocOpBuilder &b, Value tensor);

/// Returns an uninitialised tensor of the size of `like`'s first dimension,
/// followed by `rowShape`.
Value createEmptyRows(ImplicitLocOpBuilder &b, Value like,
                      ArrayRef<int64_t> rowShape, Type elementType);

Value createFilled(ImplicitLocOpBuilder &b, Value tensor, TypedAttr value);
Value createZeroed(ImplicitLocOpBuilder &b, Value tensor);

/// An input of a `linalg.generic`, with the loops that index it.
struct Indexed {
  /// Indexes `tensor` by the outermost loops, and broadcasts it over the rest.
  Indexed(Value tensor);
  Indexed(Value tensor, ArrayRef<unsigned> loops)
      : tensor(tensor), loops(loops) {}

  Value tensor;
  SmallVector<unsigned> loops;
};

/// Takes an element of each input and then the output's, and gives a new one.
using ScalarFn = function_ref<Value(ValueRange)>;

/// Applies `body` at each element of `output`.
Value createMap(ImplicitLocOpBuilder &b, ArrayRef<Indexed> inputs, Value output,
                ScalarFn body);

/// Folds the last dimension of `input` into `output`, from first to last.
Value createReduction(ImplicitLocOpBuilder &b, Value input, Value output,
                      ScalarFn body);

/// Folds into the matrix `output`, over loops for its rows, its columns and the
/// depth of `inputs`.
Value createContraction(ImplicitLocOpBuilder &b, ArrayRef<Indexed> inputs,
                        Value output, ScalarFn body);

/// Converts a matrix of rows to `elementType`, unless it has that type.
Value createRounded(ImplicitLocOpBuilder &b, Value rows, Type elementType);

/// A part of a tensor.
struct Slice {
  /// Returns `tensor[indices..., :, ...]`, without the indexed dimensions.
  static Slice at(Value tensor, ValueRange indices);

  /// Returns `matrix[first : first + count, :]`.
  static Slice rows(Value matrix, Value first, Value count);

  /// Returns `count` columns of `matrix`, `stride` apart from `first` on.
  static Slice columns(ImplicitLocOpBuilder &b, Value matrix, int64_t first,
                       int64_t count, int64_t stride);

  Value extract(ImplicitLocOpBuilder &b) const;
  /// Returns the tensor with `contents` in this part.
  Value insert(ImplicitLocOpBuilder &b, Value contents) const;

  Value tensor;
  RankedTensorType type;
  SmallVector<OpFoldResult> offsets, sizes, strides;
};

/// Updates disjoint slices of `output` in an `scf.forall`. `locate` picks an
/// iteration's slice of the tensor that it is given, and `update` gives that
/// slice's new contents.
Value createForall(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> bounds,
                   Value output,
                   function_ref<Slice(Value, ValueRange indices)> locate,
                   function_ref<Value(Value, ValueRange indices)> update);

/// Builds an `scf.for` over [0, count) and returns the last `carried` values.
SmallVector<Value>
createFor(ImplicitLocOpBuilder &b, Value count, ValueRange carried,
          function_ref<SmallVector<Value>(Value index, ValueRange)> body);

} // namespace mlir::moe

#endif // MOE_LIB_CONVERSION_MOETOLINALG_BUILDERS_H
