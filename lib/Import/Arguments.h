//===- Arguments.h - The arguments of an imported layer ---------*- C++ -*-===//

#ifndef MOE_LIB_IMPORT_ARGUMENTS_H
#define MOE_LIB_IMPORT_ARGUMENTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Model/Projection.h"
#include "moe/Support/WeightConversion.h"

namespace mlir::moe {

/// What a matrix product takes beside its input. Those that it lacks are null.
struct ProductOperands {
  Value weights;
  SmallVector<Value, 2> scales;
  Value inputScale;
  Value bias;
  FormatAttr format;
  bool isTransposed = false;
};

/// Appends arguments to a function, and says how a checkpoint fills them.
class Arguments {
public:
  explicit Arguments(func::FuncOp function)
      : b(function.getContext()), function(function) {}

  /// `row` is the shape of one token.
  Value addInput(StringRef name, ArrayRef<int64_t> row, Type element);
  /// `attrs` say how to read the tensors of `layouts`. Without any, the weight
  /// is filled by the tensor of its own name, as it is.
  Value addWeight(const Twine &name, ArrayRef<int64_t> shape, Type element,
                  const Layouts &layouts, NamedAttrList attrs = {});
  /// Adds a matrix that its first layout holds transposed.
  Value addTransposed(StringRef name, ArrayRef<int64_t> shape, Type element,
                      const Layouts &layouts);
  /// Adds what rounding takes from the weight of this name and type.
  Value addRemainder(StringRef weight, Type type);
  /// `dtype` is that of the product's input. The rows get the order in which
  /// `next`, if any, has its columns.
  ProductOperands addProjection(const Projection &projection, Type dtype,
                                const Projection *next);
  /// Adds the input column that each column of a reordered projection meets.
  Value addOrder(const Projection &projection);

private:
  Value add(Type type, const Twine &location, const NamedAttrList &attrs);
  Value addCodes(const Projection &projection, FormatAttr format,
                 WeightConversion conversion);
  Value addScales(const Projection &projection, FormatAttr format,
                  WeightConversion conversion, Type dtype);
  Value addChannelScales(const Projection &projection,
                         WeightConversion conversion);
  void addQuantized(const Projection &projection, const WeightConversion &rows,
                    Type dtype, ProductOperands &operands);

  Builder b;
  func::FuncOp function;
};

} // namespace mlir::moe

#endif // MOE_LIB_IMPORT_ARGUMENTS_H
