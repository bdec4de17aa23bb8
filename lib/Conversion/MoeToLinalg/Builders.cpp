//===- Builders.cpp - Short forms of linalg and tensor ops ----------------===//

#include "Builders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "moe/Codegen/Common/ScalarMath.h"
#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

static RankedTensorType getTensorType(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}

Value moe::createIndex(ImplicitLocOpBuilder &b, int64_t value) {
  return arith::ConstantIndexOp::create(b, value);
}

Value moe::createRowCount(ImplicitLocOpBuilder &b, Value tensor) {
  return b.createOrFold<tensor::DimOp>(tensor, 0);
}

Value moe::createEmptyRows(ImplicitLocOpBuilder &b, Value like,
                           ArrayRef<int64_t> rowShape, Type elementType) {
  SmallVector<int64_t> shape = {ShapedType::kDynamic};
  llvm::append_range(shape, rowShape);
  return tensor::EmptyOp::create(b, shape, elementType,
                                 createRowCount(b, like));
}

Value moe::createFilled(ImplicitLocOpBuilder &b, Value tensor,
                        TypedAttr value) {
  Value scalar = arith::ConstantOp::create(b, value);
  return linalg::FillOp::create(b, scalar, tensor).getResult(0);
}

Value moe::createZeroed(ImplicitLocOpBuilder &b, Value tensor) {
  return createFilled(b, tensor, b.getZeroAttr(getElementTypeOrSelf(tensor)));
}

//===----------------------------------------------------------------------===//
// Structured ops
//===----------------------------------------------------------------------===//

Indexed::Indexed(Value tensor)
    : tensor(tensor), loops(llvm::to_vector(llvm::seq<unsigned>(
                          getTensorType(tensor).getRank()))) {}

/// The loops that do not index `output` are reductions.
static Value createGeneric(ImplicitLocOpBuilder &b, int64_t numLoops,
                           ArrayRef<Indexed> inputs, Value output,
                           ScalarFn body) {
  SmallVector<Value> tensors;
  SmallVector<AffineMap> maps;
  for (const Indexed &input : inputs) {
    tensors.push_back(input.tensor);
    maps.push_back(AffineMap::getMultiDimMapWithTargets(numLoops, input.loops,
                                                        b.getContext()));
  }
  int64_t rank = getTensorType(output).getRank();
  maps.push_back(b.getMultiDimIdentityMap(numLoops).getMajorSubMap(rank));
  SmallVector<utils::IteratorType> iterators(rank,
                                             utils::IteratorType::parallel);
  iterators.resize(numLoops, utils::IteratorType::reduction);
  return linalg::GenericOp::create(
             b, output.getType(), tensors, output, maps, iterators,
             [&](OpBuilder &, Location, ValueRange elements) {
               linalg::YieldOp::create(b, body(elements));
             })
      .getResult(0);
}

Value moe::createMap(ImplicitLocOpBuilder &b, ArrayRef<Indexed> inputs,
                     Value output, ScalarFn body) {
  return createGeneric(b, getTensorType(output).getRank(), inputs, output,
                       body);
}

Value moe::createReduction(ImplicitLocOpBuilder &b, Value input, Value output,
                           ScalarFn body) {
  return createGeneric(b, getTensorType(input).getRank(), {input}, output,
                       body);
}

Value moe::createContraction(ImplicitLocOpBuilder &b, ArrayRef<Indexed> inputs,
                             Value output, ScalarFn body) {
  return createGeneric(b, /*numLoops=*/3, inputs, output, body);
}

Value moe::createRounded(ImplicitLocOpBuilder &b, Value rows,
                         Type elementType) {
  if (getElementTypeOrSelf(rows) == elementType)
    return rows;
  return createMap(
      b, {rows}, createEmptyRows(b, rows, getWidth(rows), elementType),
      [&](ValueRange in) { return convertFloat(b, in[0], elementType); });
}

//===----------------------------------------------------------------------===//
// Slices and loops
//===----------------------------------------------------------------------===//

Slice Slice::at(Value tensor, ValueRange indices) {
  Builder b(tensor.getContext());
  RankedTensorType type = getTensorType(tensor);
  ArrayRef<int64_t> shape = type.getShape().drop_front(indices.size());
  Slice slice = {tensor, type.clone(shape), {}, {}, {}};
  llvm::append_range(slice.offsets, indices);
  slice.offsets.resize(type.getRank(), b.getIndexAttr(0));
  slice.sizes.assign(indices.size(), b.getIndexAttr(1));
  llvm::append_range(slice.sizes,
                     getAsIndexOpFoldResult(b.getContext(), shape));
  slice.strides.assign(type.getRank(), b.getIndexAttr(1));
  return slice;
}

Slice Slice::rows(Value matrix, Value first, Value count) {
  Slice slice = at(matrix, first);
  slice.type = getTensorType(matrix);
  slice.sizes.front() = count;
  return slice;
}

Slice Slice::columns(ImplicitLocOpBuilder &b, Value matrix, int64_t first,
                     int64_t count, int64_t stride) {
  Slice slice = rows(matrix, createIndex(b, 0), createRowCount(b, matrix));
  slice.type = slice.type.clone({ShapedType::kDynamic, count});
  slice.offsets.back() = b.getIndexAttr(first);
  slice.sizes.back() = b.getIndexAttr(count);
  slice.strides.back() = b.getIndexAttr(stride);
  return slice;
}

Value Slice::extract(ImplicitLocOpBuilder &b) const {
  return tensor::ExtractSliceOp::create(b, type, tensor, offsets, sizes,
                                        strides);
}

Value Slice::insert(ImplicitLocOpBuilder &b, Value contents) const {
  return tensor::InsertSliceOp::create(b, contents, tensor, offsets, sizes,
                                       strides);
}

Value moe::createForall(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> bounds,
                        Value output,
                        function_ref<Slice(Value, ValueRange)> locate,
                        function_ref<Value(Value, ValueRange)> update) {
  auto loop = scf::ForallOp::create(b, bounds, output, std::nullopt);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(loop.getTerminator());
  SmallVector<Value> indices = loop.getInductionVars();
  Slice slice = locate(loop.getRegionIterArgs().front(), indices);
  Value updated = update(slice.extract(b), indices);
  b.setInsertionPointToStart(loop.getTerminator().getBody());
  tensor::ParallelInsertSliceOp::create(b, updated, slice.tensor, slice.offsets,
                                        slice.sizes, slice.strides);
  return loop.getResult(0);
}

SmallVector<Value>
moe::createFor(ImplicitLocOpBuilder &b, Value count, ValueRange carried,
               function_ref<SmallVector<Value>(Value, ValueRange)> body) {
  Value zero = createIndex(b, 0);
  Value one = createIndex(b, 1);
  return scf::ForOp::create(
             b, zero, count, one, carried,
             [&](OpBuilder &, Location, Value index, ValueRange values) {
               scf::YieldOp::create(b, body(index, values));
             })
      .getResults();
}
