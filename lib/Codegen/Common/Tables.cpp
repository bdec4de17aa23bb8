//===- Tables.cpp - Small matrices that every target can fill -------------===//

#include "moe/Codegen/Common/Tables.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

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
  Value rows =
      like.getType().isIndex() ? like : tensor::DimOp::create(b, like, 0);
  return fill(b, tensor::EmptyOp::create(b, type, rows), [&] {
    Value row = linalg::IndexOp::create(b, 0);
    bool isVector = cast<ShapedType>(type).getRank() == 1;
    return element(row, isVector ? Value() : linalg::IndexOp::create(b, 1));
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

Value moe::createPadding(ImplicitLocOpBuilder &b, Value tokens, Value count) {
  auto type = RankedTensorType::get(ShapedType::kDynamic, b.getI8Type());
  return tabulate(b, type, tokens, [&](Value token, Value) {
    Value zero = arith::ConstantIndexOp::create(b, 0);
    Value end = arith::IndexCastOp::create(
        b, b.getIndexType(), tensor::ExtractOp::create(b, count, zero));
    return arith::ExtUIOp::create(
        b, b.getI8Type(),
        arith::CmpIOp::create(b, arith::CmpIPredicate::sge, token, end));
  });
}

Value moe::createMappedIds(ImplicitLocOpBuilder &b, Value ids, Value expertMap,
                           Value padding) {
  Type type = getElementTypeOrSelf(ids);
  return tabulate(b, ids.getType(), ids, [&](Value token, Value slot) -> Value {
    Value id = tensor::ExtractOp::create(b, ids, ValueRange{token, slot});
    if (expertMap) {
      Value index = arith::IndexCastOp::create(b, b.getIndexType(), id);
      id = createCheckedExtract(b, expertMap, {index}, /*dim=*/0,
                                b.getI32IntegerAttr(-1));
      if (id.getType() != type)
        id = arith::ExtSIOp::create(b, type, id);
    }
    if (!padding)
      return id;
    Value isToken = arith::CmpIOp::create(
        b, arith::CmpIPredicate::eq,
        tensor::ExtractOp::create(b, padding, token),
        arith::ConstantIntOp::create(b, b.getI8Type(), 0));
    return arith::SelectOp::create(b, isToken, id,
                                   arith::ConstantIntOp::create(b, type, -1));
  });
}

static SmallVector<ReassociationIndices> groupSlotsIntoRows() {
  return {{0, 1}, {2}};
}

Value moe::createSavedRows(ImplicitLocOpBuilder &b, Value rows,
                           RankedTensorType type, Value tokens) {
  return tensor::ExpandShapeOp::create(
      b, type, rows, groupSlotsIntoRows(),
      getMixedValues(type.getShape(), tokens, b.getContext()));
}

Value moe::createRestoredRows(ImplicitLocOpBuilder &b, Value saved,
                              Value rows) {
  auto view = tensor::CollapseShapeOp::create(b, saved, groupSlotsIntoRows());
  // The slice takes all rows, and tells later passes whose count they have.
  OpFoldResult zero = b.getIndexAttr(0), one = b.getIndexAttr(1);
  return tensor::ExtractSliceOp::create(
      b, view, {zero, zero},
      {rows, b.getIndexAttr(view.getType().getDimSize(1))}, {one, one});
}
