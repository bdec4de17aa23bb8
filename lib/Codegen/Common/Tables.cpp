//===- Tables.cpp - Small matrices that every target can fill -------------===//

#include "moe/Codegen/Common/Tables.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

static Value fill(ImplicitLocOpBuilder &b, tensor::EmptyOp empty,
                  function_ref<Value()> element) {
  int64_t rank = empty.getType().getRank();
  auto body = [&](OpBuilder &, Location, ValueRange) {
    linalg::YieldOp::create(b, element());
  };
  return linalg::GenericOp::create(b, empty.getType(), ValueRange(),
                                   empty.getResult(),
                                   b.getMultiDimIdentityMap(rank),
                                   SmallVector<utils::IteratorType>(
                                       rank, utils::IteratorType::parallel),
                                   body)
      .getResult(0);
}

Value moe::tabulate(ImplicitLocOpBuilder &b, Type type, Value like,
                    function_ref<Value(Value row, Value column)> element) {
  Value rows = tensor::DimOp::create(b, like, 0);
  return fill(b, tensor::EmptyOp::create(b, type, rows), [&] {
    Value row = linalg::IndexOp::create(b, 0);
    return element(row, linalg::IndexOp::create(b, 1));
  });
}

Value moe::tabulateColumns(ImplicitLocOpBuilder &b, int64_t width, Type type,
                           function_ref<Value(Value column)> element) {
  return fill(b, tensor::EmptyOp::create(b, ArrayRef(width), type),
              [&] { return element(linalg::IndexOp::create(b, 0)); });
}

Value moe::createCheckedExtract(ImplicitLocOpBuilder &b, Value tensor,
                                SmallVector<Value> indices, int64_t dim,
                                TypedAttr otherwise) {
  Value last = arith::ConstantIndexOp::create(
      b, cast<ShapedType>(tensor.getType()).getDimSize(dim) - 1);
  // Unsigned, a negative number is as far out of range as a large one.
  Value isValid =
      arith::CmpIOp::create(b, arith::CmpIPredicate::ule, indices[dim], last);
  indices[dim] = arith::MinUIOp::create(b, indices[dim], last);
  Value element = tensor::ExtractOp::create(b, tensor, indices);
  return arith::SelectOp::create(b, isValid, element,
                                 arith::ConstantOp::create(b, otherwise));
}

Value moe::createLookup(ImplicitLocOpBuilder &b, Value table, Value indices) {
  auto type = cast<RankedTensorType>(table.getType());
  auto element = [&](Value token, Value column) {
    Value row = arith::IndexCastOp::create(
        b, b.getIndexType(), tensor::ExtractOp::create(b, indices, token));
    return createCheckedExtract(b, table, {row, column}, /*dim=*/0,
                                b.getIntegerAttr(type.getElementType(), -1));
  };
  return tabulate(b, type.clone({ShapedType::kDynamic, type.getDimSize(1)}),
                  indices, element);
}
