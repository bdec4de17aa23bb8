//===- Arguments.cpp - The arguments of an imported layer -----------------===//

#include "Arguments.h"

#include "moe/Dialect/Moe/IR/WeightSource.h"
#include "moe/Support/Choices.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <numeric>
#include <utility>

using namespace mlir;
using namespace mlir::moe;

Value Arguments::add(Type type, const Twine &location,
                     const NamedAttrList &attrs) {
  unsigned index = function.getNumArguments();
  (void)function.insertArgument(index, type,
                                attrs.getDictionary(b.getContext()),
                                NameLoc::get(b.getStringAttr(location)));
  return function.getArgument(index);
}

Value Arguments::addInput(StringRef name, ArrayRef<int64_t> row, Type element) {
  SmallVector<int64_t> shape = {ShapedType::kDynamic};
  llvm::append_range(shape, row);
  NamedAttrList attrs;
  attrs.set(MoeDialect::kNameAttr, b.getStringAttr(name));
  return add(RankedTensorType::get(shape, element), name, attrs);
}

Value Arguments::addWeight(const Twine &name, ArrayRef<int64_t> shape,
                           Type element, const Layouts &layouts,
                           NamedAttrList attrs) {
  SmallVector<Attribute> lists;
  for (ArrayRef<std::string> names : layouts)
    lists.push_back(b.getStrArrayAttr(SmallVector<StringRef>(names)));
  if (lists.empty())
    attrs.clear();
  else
    attrs.set(MoeDialect::kCheckpointAttr, lists.front());
  if (lists.size() > 1)
    attrs.set(WeightSource::kAlternativesAttr,
              b.getArrayAttr(ArrayRef(lists).drop_front()));
  attrs.set(MoeDialect::kNameAttr, b.getStringAttr(name));
  return add(RankedTensorType::get(shape, element), "w_" + name, attrs);
}

Value Arguments::addRemainder(StringRef weight, Type type) {
  std::string name = (weight + "_remainder").str();
  NamedAttrList attrs;
  attrs.set(MoeDialect::kNameAttr, b.getStringAttr(name));
  attrs.set(WeightSource::kRemainderAttr, b.getStringAttr(weight));
  return add(type, "w_" + name, attrs);
}

/// Puts a dimension for the experts, if there are any, before `sizes`.
static SmallVector<int64_t> withExperts(const Projection &projection,
                                        SmallVector<int64_t> sizes,
                                        int64_t size) {
  if (projection.numExperts > 0)
    sizes.insert(sizes.begin(), size);
  return sizes;
}

static SmallVector<int64_t> getShape(const Projection &projection,
                                     SmallVector<int64_t> sizes) {
  return withExperts(projection, std::move(sizes), projection.numExperts);
}

static NamedAttrList markTransposed(Builder &b, bool isTransposed) {
  NamedAttrList attrs;
  if (isTransposed)
    attrs.set(WeightSource::kTransposedAttr, b.getUnitAttr());
  return attrs;
}

/// GPTQ quantises modules, so it has a tensor for each expert.
static Projection asModules(Projection projection) {
  auto *layout =
      llvm::find_if(projection.weights, [](ArrayRef<std::string> names) {
        return StringRef(names.front()).contains(kExpertField);
      });
  projection.weights =
      Layouts{layout == projection.weights.end() ? projection.weights.front()
                                                 : *layout};
  return projection;
}

ProductOperands Arguments::addProjection(const Projection &projection,
                                         Type dtype) {
  ProductOperands operands;
  if (projection.scheme && projection.scheme->isGptq) {
    addQuantized(asModules(projection), *projection.scheme, dtype, operands);
  } else if (projection.scheme) {
    addQuantized(projection, *projection.scheme, dtype, operands);
  } else {
    // A checkpoint's matrices are transposed by their loader.
    operands.isTransposed =
        projection.isTransposed && projection.weights.empty();
    SmallVector<int64_t> matrix = {projection.width, projection.depth};
    if (operands.isTransposed)
      std::swap(matrix[0], matrix[1]);
    operands.weights = addWeight(projection.name, getShape(projection, matrix),
                                 dtype, projection.weights,
                                 markTransposed(b, projection.isTransposed));
  }
  if (projection.hasBias)
    operands.bias = addWeight(projection.name + "_bias",
                              getShape(projection, {projection.width}), dtype,
                              projection.getNames({".bias", "_bias"}));
  return operands;
}

namespace {
/// How checkpoints hold the tensors of an encoding.
struct Storage {
  Type element;
  Suffix weights;
  Type scaleElement;
  Suffix scales;
};

/// A block's size in the op, which is the checkpoint's divided by `repeat`.
struct BlockSize {
  int64_t size;
  int64_t repeat = 1;
};
} // namespace

static Storage getStorage(Builder &b, Encoding encoding, Type dtype) {
  constexpr StringLiteral kScales = ".{weight_scale_inv|weight_scale|scale}";
  switch (encoding) {
  case Encoding::E4M3:
    return {b.getType<Float8E4M3FNType>(),
            {".weight", ""},
            b.getF32Type(),
            {kScales, "_{scale_inv|scale}"}};
  case Encoding::E2M1:
    return {b.getI8Type(),
            {".{weight|weight_packed}", "{_blocks|}"},
            b.getType<Float8E8M0FNUType>(),
            {kScales, "_{scales|scale_inv}"}};
  case Encoding::Int4:
    return {b.getI8Type(),
            {".weight_packed", "_packed"},
            dtype,
            {".weight_scale", "_scale"}};
  }
  llvm_unreachable("unknown encoding");
}

/// No block may straddle two parts.
static BlockSize fitRows(const Projection &projection, int64_t rows) {
  int64_t partRows = projection.width / projection.parts;
  if (rows == Scheme::kWhole)
    return {partRows};
  int64_t size = projection.parts > 1 ? std::gcd(rows, partRows) : rows;
  return {size, rows / size};
}

/// A block that is not whole must be a power of two.
static BlockSize fitColumns(const Projection &projection, int64_t columns) {
  if (columns == Scheme::kWhole)
    return {projection.depth};
  int64_t size = columns & -columns;
  return {size, columns / size};
}

void Arguments::addQuantized(const Projection &projection, const Scheme &scheme,
                             Type dtype, ProductOperands &operands) {
  BlockSize rows = fitRows(projection, scheme.blockRows);
  BlockSize columns = fitColumns(projection, scheme.blockColumns);
  operands.format = b.getAttr<FormatAttr>(scheme.encoding, rows.size,
                                          columns.size, scheme.powerOfTwo);
  int64_t packing = operands.format.getPacking();
  Storage storage = getStorage(b, scheme.encoding, dtype);
  if (scheme.isGptq) {
    storage.weights = {".qweight", "_qweight"};
    storage.scales = {".scales", "_scales"};
  }
  NamedAttrList attrs = markTransposed(
      b, scheme.isGptq || (projection.isTransposed && packing == 1));
  operands.weights = addWeight(
      projection.name,
      getShape(projection, {projection.width, projection.depth / packing}),
      storage.element, projection.getNames(storage.weights), attrs);

  if (rows.repeat > 1 || columns.repeat > 1)
    attrs.set(MoeDialect::kRepeatAttr,
              b.getDenseI64ArrayAttr(
                  withExperts(projection, {rows.repeat, columns.repeat}, 1)));
  operands.scales = addWeight(
      projection.name + "_scales",
      getShape(projection,
               {llvm::divideCeilSigned(projection.width, rows.size),
                llvm::divideCeilSigned(projection.depth, columns.size)}),
      storage.scaleElement, projection.getNames(storage.scales), attrs);
  if (!scheme.hasInputScale)
    return;

  attrs.clear();
  attrs.set(WeightSource::kLargestAttr,
            b.getI64IntegerAttr(std::max<int64_t>(projection.numExperts, 1)));
  operands.inputScale =
      addWeight(projection.name + "_input_scale", {1}, b.getF32Type(),
                projection.getNames({".{input_scale|activation_scale}",
                                     "_{input|activation}_scale"}),
                attrs);
}
