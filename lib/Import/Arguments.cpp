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

static NamedAttrList describeSource(Builder &b, bool isTransposed,
                                    const WeightConversion &conversion) {
  NamedAttrList attrs, steps;
  if (isTransposed)
    attrs.set(WeightSource::kTransposedAttr, b.getUnitAttr());
  for (const auto &[step, text] : conversion.steps)
    steps.set(step, b.getStringAttr(text));
  if (!steps.empty())
    attrs.set(WeightSource::kConversionAttr,
              steps.getDictionary(b.getContext()));
  return attrs;
}

Value Arguments::addTransposed(StringRef name, ArrayRef<int64_t> shape,
                               Type element, const Layouts &layouts) {
  return addWeight(name, shape, element, layouts,
                   describeSource(b, /*isTransposed=*/true, {}));
}

static bool isGptq(const Scheme &scheme) {
  return scheme.quantizer == Quantizer::Gptq ||
         scheme.quantizer == Quantizer::GptqV2;
}

/// Leaves out the layouts in which no quantiser writes the projection's scheme.
static Projection keepLayouts(Projection projection) {
  const std::optional<Scheme> &scheme = projection.scheme;
  if (!scheme || projection.weights.empty())
    return projection;
  // A block of rows that alternate would have the scales of two tensors.
  if (projection.isInterleaved && scheme->blockRows != 1)
    llvm::erase_if(projection.weights,
                   [](auto &names) { return names.size() > 1; });
  if (projection.alternates && scheme->blockRows != 1) {
    projection.weights.erase(projection.weights.begin());
    projection.alternates = false;
  }
  // These work on modules, so they have a tensor for each expert.
  if (scheme->quantizer != Quantizer::Plain || scheme->isReordered ||
      describe(scheme->encoding).extra != Extra::None) {
    auto *layout =
        llvm::find_if(projection.weights, [](ArrayRef<std::string> names) {
          return StringRef(names.front()).contains(kExpertField);
        });
    if (layout == projection.weights.end())
      layout = projection.weights.begin();
    projection.isTransposed &= layout == projection.weights.begin();
    projection.alternates &= layout == projection.weights.begin();
    projection.weights = Layouts{*layout};
  }
  return projection;
}

/// Names the tensor that gives the group of each column.
static StringRef getGroupIndex(const Scheme &scheme) {
  return isGptq(scheme) ? "g_idx" : "weight_g_idx";
}

static std::string nameGroupIndex(const Projection &projection) {
  std::string suffix = ("." + getGroupIndex(*projection.scheme)).str();
  return keepLayouts(projection).getNames({suffix, suffix}).front().front();
}

Value Arguments::addOrder(const Projection &projection) {
  WeightConversion conversion;
  conversion.set(WeightConversion::kValue, "order");
  return addWeight(projection.name + "_order",
                   getShape(projection, {projection.depth}), b.getI32Type(),
                   {{nameGroupIndex(projection)}},
                   describeSource(b, /*isTransposed=*/false, conversion));
}

ProductOperands Arguments::addProjection(const Projection &given, Type dtype,
                                         const Projection *next) {
  Projection projection = keepLayouts(given);
  // What happens to each tensor that has the projection's rows.
  WeightConversion rows;
  if (next && next->scheme && next->scheme->isReordered)
    rows.set(WeightConversion::kRowsBy, nameGroupIndex(*next));
  if (projection.isInterleaved &&
      llvm::any_of(projection.weights,
                   [](auto &names) { return names.size() > 1; }))
    rows.set(WeightConversion::kParts, "interleaved");
  if (projection.alternates)
    rows.set(WeightConversion::kParts, "separated");
  if (projection.isFlat)
    rows.set(WeightConversion::kParts, "flat");

  ProductOperands operands;
  if (projection.scheme) {
    addQuantized(projection, rows, dtype, operands);
  } else {
    // A checkpoint's matrices are transposed by their loader.
    operands.isTransposed =
        projection.isTransposed && projection.weights.empty();
    SmallVector<int64_t> matrix = {projection.width, projection.depth};
    if (operands.isTransposed)
      std::swap(matrix[0], matrix[1]);
    operands.weights = addWeight(
        projection.name, getShape(projection, matrix), dtype,
        projection.weights, describeSource(b, projection.isTransposed, rows));
  }
  if (projection.hasBias)
    operands.bias = addWeight(projection.name + "_bias",
                              getShape(projection, {projection.width}), dtype,
                              projection.getNames({".bias", "_bias"}),
                              describeSource(b, /*isTransposed=*/false, rows));
  return operands;
}

namespace {
/// How checkpoints name the tensors of a scheme.
struct Storage {
  Suffix weights;
  Suffix scales;
};

/// A block's size in the op, which is the checkpoint's divided by `repeat`.
struct BlockSize {
  int64_t size;
  int64_t repeat = 1;
};
} // namespace

static Storage getStorage(const Scheme &scheme) {
  constexpr StringLiteral kScales = ".{weight_scale_inv|weight_scale|scale}";
  if (isGptq(scheme) || scheme.quantizer == Quantizer::Awq)
    return {{".qweight", "_qweight"}, {".scales", "_scales"}};
  switch (describe(scheme.encoding).code) {
  case Code::E4M3:
    return {{".weight", ""}, {kScales, "_{scale_inv|scale}"}};
  case Code::E2M1:
    return {{".{weight|weight_packed}", "{_blocks|}"},
            {kScales, "_{scales|scale_inv}"}};
  case Code::Integer:
    return {scheme.quantizer == Quantizer::Unpacked
                ? Suffix{".weight", ""}
                : Suffix{".weight_packed", "_packed"},
            {".weight_scale", "_scale"}};
  }
  llvm_unreachable("unknown code");
}

/// No block may straddle two parts.
static BlockSize fitRows(const Projection &projection, int64_t rows) {
  int64_t partRows = projection.width / projection.parts;
  if (!describe(projection.scheme->encoding).isNative())
    return {1, rows == Scheme::kWhole ? partRows : rows};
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

Value Arguments::addCodes(const Projection &projection, FormatAttr format,
                          WeightConversion conversion) {
  const Scheme &scheme = *projection.scheme;
  if (scheme.quantizer == Quantizer::Awq)
    conversion.set(WeightConversion::kPacking, "awq");
  else if (scheme.quantizer == Quantizer::Unpacked)
    conversion.set(WeightConversion::kPacking, "signed");
  if (scheme.isReordered)
    conversion.set(WeightConversion::kColumnsBy, getGroupIndex(scheme));
  bool isTransposed = isGptq(scheme) || (projection.isTransposed &&
                                         format.getTraits().code == Code::E4M3);
  return addWeight(
      projection.name,
      getShape(projection,
               {projection.width, projection.depth / format.getPacking()}),
      format.getStorageType(), projection.getNames(getStorage(scheme).weights),
      describeSource(b, isTransposed, conversion));
}

Value Arguments::addScales(const Projection &projection, FormatAttr format,
                           WeightConversion conversion, Type dtype) {
  const Scheme &scheme = *projection.scheme;
  BlockSize rows = fitRows(projection, scheme.blockRows);
  BlockSize columns = fitColumns(projection, scheme.blockColumns);
  SmallVector<int64_t> shape = {
      llvm::divideCeilSigned(projection.width, rows.size),
      llvm::divideCeilSigned(projection.depth, columns.size)};
  SmallVector<int64_t> repeat = {rows.repeat, columns.repeat};
  bool isInWords = isGptq(scheme) || scheme.quantizer == Quantizer::Awq;
  if (format.hasZeroPoints()) {
    shape.push_back(2);
    repeat.push_back(1);
    conversion.set(WeightConversion::kZeroPoints,
                   isInWords ? "qzeros" : "weight_zero_point");
    if (isInWords && scheme.quantizer != Quantizer::GptqV2)
      conversion.set(WeightConversion::kPacking,
                     isGptq(scheme) ? "gptq" : "awq");
  }
  NamedAttrList attrs =
      describeSource(b,
                     isInWords || (projection.isTransposed &&
                                   format.getTraits().code == Code::E4M3),
                     conversion);
  if (rows.repeat > 1 || columns.repeat > 1)
    attrs.set(MoeDialect::kRepeatAttr,
              b.getDenseI64ArrayAttr(withExperts(projection, repeat, 1)));
  return addWeight(projection.name + "_scales", getShape(projection, shape),
                   format.getScaleType(dtype),
                   projection.getNames(getStorage(scheme).scales), attrs);
}

/// Checkpoints have one for each of their tensors.
Value Arguments::addChannelScales(const Projection &projection,
                                  WeightConversion conversion) {
  bool divides = projection.scheme->quantizer == Quantizer::Dividing;
  if (divides)
    conversion.set(WeightConversion::kValue, "reciprocal");
  NamedAttrList attrs = describeSource(b, /*isTransposed=*/false, conversion);
  attrs.set(MoeDialect::kRepeatAttr, b.getDenseI64ArrayAttr(withExperts(
                                         projection, {projection.width}, 1)));
  return addWeight(projection.name + "_channel_scales",
                   getShape(projection, {projection.width}), b.getF32Type(),
                   projection.getNames(
                       divides ? Suffix{".weight_global_scale", "_global_scale"}
                               : Suffix{".weight_scale_2", "_weight_scale_2"}),
                   attrs);
}

void Arguments::addQuantized(const Projection &projection,
                             const WeightConversion &rows, Type dtype,
                             ProductOperands &operands) {
  const Scheme &scheme = *projection.scheme;
  auto format = b.getAttr<FormatAttr>(
      scheme.encoding, fitRows(projection, scheme.blockRows).size,
      fitColumns(projection, scheme.blockColumns).size, scheme.powerOfTwo);
  operands.format = format;
  operands.weights = addCodes(projection, format, rows);
  operands.scales.push_back(addScales(projection, format, rows, dtype));
  if (format.hasChannelScales())
    operands.scales.push_back(addChannelScales(projection, rows));
  if (!scheme.hasInputScale)
    return;

  NamedAttrList attrs;
  attrs.set(WeightSource::kLargestAttr,
            b.getI64IntegerAttr(std::max<int64_t>(projection.numExperts, 1)));
  operands.inputScale =
      addWeight(projection.name + "_input_scale", {1}, b.getF32Type(),
                projection.getNames({".{input_scale|activation_scale}",
                                     "_{input|activation}_scale"}),
                attrs);
}
