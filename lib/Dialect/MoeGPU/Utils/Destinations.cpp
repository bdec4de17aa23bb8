//===- Destinations.cpp - Making room for kernel ops' results -------------===//

#include "moe/Dialect/MoeGPU/Utils/Destinations.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "moe/Dialect/MoeGPU/IR/MoeGPU.h"

using namespace mlir;

Value moegpu::getRowCount(ImplicitLocOpBuilder &b, Value tensor) {
  // Ask the destination rather than the result, which fusion may remove.
  if (auto kernel = tensor.getDefiningOp<DestinationStyleOpInterface>())
    tensor = kernel.getTiedOpOperand(cast<OpResult>(tensor))->get();
  if (auto empty = tensor.getDefiningOp<tensor::EmptyOp>();
      empty && empty.getType().isDynamicDim(0))
    return empty.getDynamicSize(0);
  return tensor::DimOp::create(b, tensor, 0);
}

Value moegpu::createEmpty(ImplicitLocOpBuilder &b, Type type, Value rows) {
  return tensor::EmptyOp::create(b, type, rows);
}

Value moegpu::createEmptyLike(ImplicitLocOpBuilder &b, Type type, Value like) {
  if (cast<ShapedType>(type).hasStaticShape())
    return tensor::EmptyOp::create(b, type, ValueRange());
  return createEmpty(b, type, getRowCount(b, like));
}

Value moegpu::countTileEntries(Int rows, int64_t experts) {
  // A ragged pair of tiles for each expert, and the entry that counts them.
  return rows / kMinTileRows + (2 * experts + 1);
}
