//===- Builders.cpp - Small ops that gradients are made of ----------------===//

#include "Builders.h"

#include "ScalarRules.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;
using utils::IteratorType;

Value moe::createEmpty(ImplicitLocOpBuilder &b, Type type, Value like) {
  SmallVector<Value> sizes;
  if (!cast<ShapedType>(type).hasStaticShape())
    sizes.push_back(tensor::DimOp::create(b, like, 0));
  return tensor::EmptyOp::create(b, type, sizes);
}

Value moe::createZeros(ImplicitLocOpBuilder &b, Type type, Value like) {
  Value zero =
      arith::ConstantOp::create(b, b.getZeroAttr(getElementTypeOrSelf(type)));
  return linalg::FillOp::create(b, zero, createEmpty(b, type, like))
      .getResult(0);
}

RankedTensorType moe::withElement(Value tensor, Type element) {
  return cast<RankedTensorType>(tensor.getType()).clone(element);
}

Value moe::mapElements(ImplicitLocOpBuilder &b, Type element, ValueRange inputs,
                       BodyFn body) {
  RankedTensorType type = withElement(inputs[0], element);
  if (isRowsType(type) &&
      isa<BFloat16Type, Float16Type, Float32Type>(element) &&
      getElementTypeOrSelf(inputs[0]).getIntOrFloatBitWidth() <= 32)
    return buildElementwise(b, element, inputs, body);
  auto map = [&](OpBuilder &, Location, ValueRange in) {
    auto wide = llvm::map_to_vector(in.take_front(inputs.size()), [&](Value x) {
      return castFloat(b, x, b.getF32Type());
    });
    linalg::YieldOp::create(b, castFloat(b, body(b, wide), element));
  };
  return linalg::MapOp::create(b, inputs, createEmpty(b, type, inputs[0]), map)
      ->getResult(0);
}

Value moe::convertElements(ImplicitLocOpBuilder &b, Value tensor,
                           Type element) {
  if (getElementTypeOrSelf(tensor) == element)
    return tensor;
  return mapElements(
      b, element, tensor,
      [](ImplicitLocOpBuilder &, ValueRange in) { return in[0]; });
}

Value moe::addElements(ImplicitLocOpBuilder &b, Type element,
                       ValueRange terms) {
  return mapElements(b, element, terms,
                     [](ImplicitLocOpBuilder &b, ValueRange in) {
                       Value sum = in[0];
                       for (Value term : in.drop_front())
                         sum = arith::AddFOp::create(b, sum, term);
                       return sum;
                     });
}

Value moe::sumColumns(ImplicitLocOpBuilder &b, Value rows) {
  auto type = RankedTensorType::get({ShapedType::kDynamic, 1}, b.getF32Type());
  AffineMap maps[] = {
      b.getMultiDimIdentityMap(2),
      AffineMap::get(2, 0, {b.getAffineDimExpr(0), b.getAffineConstantExpr(0)},
                     b.getContext())};
  auto add = [&](OpBuilder &, Location, ValueRange in) {
    Value sum =
        arith::AddFOp::create(b, in[1], castFloat(b, in[0], b.getF32Type()));
    linalg::YieldOp::create(b, sum);
  };
  return linalg::GenericOp::create(
             b, type, rows, createZeros(b, type, rows), maps,
             {IteratorType::parallel, IteratorType::reduction}, add)
      .getResult(0);
}

Value moe::reshape(ImplicitLocOpBuilder &b, Value tensor,
                   ArrayRef<int64_t> shape) {
  auto from = cast<RankedTensorType>(tensor.getType());
  RankedTensorType to = from.clone(shape);
  if (from == to)
    return tensor;
  // By way of one dimension for all that is static.
  int64_t rows = hasRows(tensor);
  SmallVector<int64_t> flat(rows, ShapedType::kDynamic);
  flat.push_back(ShapedType::getNumElements(shape.drop_front(rows)));
  for (RankedTensorType next : {from.clone(flat), to}) {
    auto type = cast<RankedTensorType>(tensor.getType());
    if (type == next)
      continue;
    int64_t least = std::min(type.getRank(), next.getRank());
    SmallVector<ReassociationIndices> groups(least);
    for (int64_t dim = 0;
         least > 0 && dim < std::max(type.getRank(), next.getRank()); ++dim)
      groups[std::min(dim, least - 1)].push_back(dim);
    if (next.getRank() == least)
      tensor = tensor::CollapseShapeOp::create(b, next, tensor, groups);
    else
      tensor = tensor::ExpandShapeOp::create(b, next, tensor, groups);
  }
  return tensor;
}
