//===- Weights.cpp - Finding a weight among a checkpoint's tensors --------===//

#include "Rearrange.h"
#include "Repack.h"
#include "moe/Runtime/Host/Checkpoint.h"
#include "moe/Support/Choices.h"
#include "moe/Support/Files.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <cmath>
#include <utility>

using namespace llvm;
using namespace mlir::moe;
using Step = WeightConversion;

/// Appends the runs that concatenate the rows of `parts`, which have one shape.
/// `rowRank` counts the dimensions from that of the rows on.
static void concatenateRows(ArrayRef<TensorView> parts, size_t rowRank,
                            std::vector<TensorView> &runs) {
  ArrayRef<int64_t> shape = parts.front().shape;
  ArrayRef<int64_t> matrix = shape.take_back(rowRank);
  int64_t numMatrices = product_of(shape.drop_back(matrix.size()));
  for (int64_t index : seq(numMatrices)) {
    for (const TensorView &part : parts) {
      size_t size = part.bytes.size() / numMatrices;
      runs.push_back({part.dtype, Shape(matrix),
                      part.bytes.substr(index * size, size), part.storage});
    }
  }
}

static bool isPerExpert(ArrayRef<std::string> names) {
  return any_of(names,
                [](StringRef name) { return name.contains(kExpertField); });
}

namespace {
class WeightFinder {
public:
  WeightFinder(Checkpoint &checkpoint, const TensorSpec &weight, int64_t layer)
      : checkpoint(checkpoint), weight(weight), layer(layer),
        names(spell(weight.checkpoint, layer)) {
    // If none is there, errors name the usual tensors.
    for (ArrayRef<std::string> alternative : weight.alternatives) {
      std::vector<std::string> others = spell(alternative, layer);
      mayBeEither |= others == names;
      if (!holds(names.front()) && holds(others.front())) {
        names = std::move(others);
        isTransposed = alternates = false;
      }
    }
  }

  Expected<std::vector<TensorView>> findRuns();
  Expected<TensorView> findLargest();

private:
  bool holds(StringRef name) const {
    return checkpoint.contains(substitute(name, kExpertField, 0));
  }
  /// Leaves only `{expert}` open in each of `patterns`.
  std::vector<std::string> spell(ArrayRef<std::string> patterns,
                                 int64_t layer) const;
  /// Finds a tensor that fills `shape` of the weight.
  Expected<TensorView> findPart(StringRef name, ArrayRef<int64_t> shape,
                                ArrayRef<int64_t> factors = {});
  Expected<TensorView> findTensor(StringRef name, StringRef dtype);
  Expected<std::vector<int32_t>> findOrder(StringRef name);
  Expected<TensorView> repack(StringRef name, const TensorView &tensor,
                              int64_t bytes);
  Expected<TensorView> findPairs(StringRef name, ArrayRef<int64_t> shape,
                                 ArrayRef<int64_t> factors);
  Error reorderColumns(StringRef name, TensorView &part);
  /// Likewise, and takes it through the weight's conversion.
  Expected<TensorView> convertPart(StringRef name, ArrayRef<int64_t> shape,
                                   int64_t expert);

  StringRef getStep(StringRef step) const {
    return weight.conversion.get(step);
  }
  Error refuse(StringRef name, const Twine &reason) const {
    return makeFileError(checkpoint.getOrigin(),
                         "tensor '{0}' cannot go into weight '{1}': {2}", name,
                         weight.name, reason.str());
  }

  Checkpoint &checkpoint;
  const TensorSpec &weight;
  int64_t layer;
  std::vector<std::string> names;
  /// That of the current expert's parts, once one has been reordered.
  std::vector<int32_t> columnOrder;
  bool isTransposed = weight.isTransposed;
  bool alternates = getStep(Step::kParts) == "separated";
  /// Whether a layout that is not transposed has the same names.
  bool mayBeEither = false;
};
} // namespace

std::vector<std::string> WeightFinder::spell(ArrayRef<std::string> patterns,
                                             int64_t layer) const {
  std::vector<std::string> result;
  for (StringRef pattern : patterns) {
    SmallVector<std::string> spellings =
        expandChoices(substitute(pattern, kLayerField, layer));
    auto *held =
        find_if(spellings, [&](StringRef name) { return holds(name); });
    result.push_back(held == spellings.end() ? spellings.front() : *held);
  }
  return result;
}

Expected<TensorView> WeightFinder::findPart(StringRef name,
                                            ArrayRef<int64_t> shape,
                                            ArrayRef<int64_t> factors) {
  Expected<const SafetensorsFile &> file =
      checkpoint.findFile(name, weight.name);
  if (!file)
    return file.takeError();
  Expected<TensorView> tensor = file->getTensor(name, *weight.dtype);
  if (!tensor)
    return tensor;

  if (weight.dtype->name == "u8" && !shape.empty())
    if (Error error = repack(name, *tensor, shape.back()).moveInto(*tensor))
      return error;

  if (getStep(Step::kParts) == "flat" && shape.size() == 3 &&
      tensor->shape.size() == 2 && tensor->shape.front() % shape.front() == 0)
    tensor->shape = {shape.front(), tensor->shape[0] / shape.front(),
                     tensor->shape[1]};

  Shape stored(shape);
  for (auto [size, factor] : zip(stored, factors))
    size = divideCeilSigned(size, factor);
  bool transposes = isTransposed && stored.size() >= 2;
  // Packed weights are transposed in the words that hold them.
  if (transposes && weight.dtype->name == "u8" && tensor->shape.size() >= 2) {
    *tensor = transposeMatrices(*tensor);
    transposes = false;
  }
  // A matrix of one row or column has the same elements either way.
  if (transposes &&
      (mayBeEither || is_contained(ArrayRef(stored).take_back(2), 1)))
    transposes = !viewAs(*tensor, stored, *weight.dtype);
  if (transposes)
    std::swap(stored.end()[-2], stored.back());
  std::optional<TensorView> part = viewAs(*tensor, stored, *weight.dtype);
  if (!part)
    return makeFileError(
        file->getPath(),
        "tensor '{0}' has the shape {1}, but weight '{2}' needs {3}{4}", name,
        formatShape(tensor->shape), weight.name, formatShape(stored),
        weight.dtype->name == "u8" ? " in bytes" : "");
  if (weight.dtype->kind == DType::Kind::Exponent && part->dtype->isFloat() &&
      !isExact(*part, *weight.dtype))
    return makeFileError(file->getPath(),
                         "tensor '{0}' holds a scale that is no power of two, "
                         "but weight '{1}' is {2}",
                         name, weight.name, weight.dtype->name);
  if (transposes)
    part = transposeMatrices(*part);
  if (ArrayRef(part->shape) != shape)
    part = repeatElements(*part, factors, shape);
  return *part;
}

//===----------------------------------------------------------------------===//
// Conversions
//===----------------------------------------------------------------------===//

/// Returns the name of another tensor of the same module.
static std::string getSibling(StringRef name, StringRef sibling) {
  return (name.rsplit('.').first + "." + sibling).str();
}

static bool isWordMatrix(const TensorView &tensor) {
  return tensor.shape.size() == 2 && tensor.dtype->size == sizeof(uint32_t);
}

Expected<TensorView> WeightFinder::findTensor(StringRef name, StringRef dtype) {
  Expected<const SafetensorsFile &> file =
      checkpoint.findFile(name, weight.name);
  if (!file)
    return file.takeError();
  return file->getTensor(name, *DType::lookup(dtype));
}

Expected<std::vector<int32_t>> WeightFinder::findOrder(StringRef name) {
  Expected<TensorView> groups = findTensor(name, "i32");
  if (!groups)
    return groups.takeError();
  if (auto order = sortByGroup(*groups))
    return *order;
  return refuse(name, "its groups are not equally large");
}

/// Gives packed weights the usual order. A row is to have so many `bytes`.
Expected<TensorView>
WeightFinder::repack(StringRef name, const TensorView &tensor, int64_t bytes) {
  if (getStep(Step::kPacking) == "awq") {
    if (!isWordMatrix(tensor) || tensor.shape.front() != 2 * bytes)
      return refuse(name, "it has no row of words for each of " +
                              Twine(2 * bytes) + " inputs");
    return packNibbles(
        transposeMatrices(unpackNibbles(tensor, /*isAwq=*/true)));
  }
  if (getStep(Step::kPacking) != "signed")
    return tensor;
  if (tensor.dtype->name != "i8" || tensor.shape.empty())
    return refuse(name, "it holds no signed bytes");
  if (tensor.shape.back() != 2 * bytes)
    return addToIntegers(tensor, 128);
  TensorView codes = addToIntegers(tensor, 8);
  if (any_of(codes.bytes.bytes(), [](uint8_t code) { return code > 0xF; }))
    return refuse(name, "it holds a value of more than 4 bits");
  return packNibbles(codes);
}

/// Finds scales, and puts each block's zero point after its scale.
Expected<TensorView> WeightFinder::findPairs(StringRef name,
                                             ArrayRef<int64_t> shape,
                                             ArrayRef<int64_t> factors) {
  if (shape.size() != 3 || shape.back() != 2 || !weight.dtype->isFloat())
    return refuse(name, "that is no matrix of scales and zero points");
  shape = shape.drop_back();
  SmallVector<int64_t> repeat(factors);
  repeat.resize(shape.size(), 1);
  Expected<TensorView> scales = findPart(name, shape, repeat);
  if (!scales)
    return scales;
  std::string other = getSibling(name, getStep(Step::kZeroPoints));
  Expected<TensorView> words = findTensor(other, "u8");
  if (!words)
    return words;

  // Eight rows share a word.
  Shape stored = {divideCeilSigned(shape[0], repeat[0] * 8),
                  divideCeilSigned(shape[1], repeat[1])};
  if (!isTransposed && isWordMatrix(*words))
    *words = transposeMatrices(*words);
  if (!isWordMatrix(*words) || words->shape != Shape{stored[1], stored[0]})
    return refuse(other, "it does not pack a zero point for each of " +
                             formatShape(shape) + " scales");
  StringRef packing = getStep(Step::kPacking);
  if (packing == "gptq")
    *words = addToIntegers(*words, 0x11111111);
  TensorView codes =
      repeatElements(transposeMatrices(unpackNibbles(*words, packing == "awq")),
                     repeat, shape);
  const DType &f32 = *DType::lookup("f32");
  std::vector<float> zeros(codes.bytes.bytes_begin(), codes.bytes.bytes_end());
  return stack(
      {convertTensor(*scales, f32), TensorView::ownElements(f32, shape, zeros)},
      2);
}

Error WeightFinder::reorderColumns(StringRef name, TensorView &part) {
  std::string other = getSibling(name, getStep(Step::kColumnsBy));
  Expected<std::vector<int32_t>> order = findOrder(other);
  if (!order)
    return order.takeError();
  if (!columnOrder.empty() && columnOrder != *order)
    return refuse(other, "it differs from the one of '" + names.front() + "'");
  columnOrder = *order;
  auto size = static_cast<int64_t>(order->size());
  if (part.shape.size() == 2 && size == part.shape.back())
    part = reorder(part, 1, *order);
  else if (part.shape.size() == 2 && part.dtype->size == 1 &&
           size == 2 * part.shape.back())
    part = packNibbles(reorder(unpackNibbles(part), 1, *order));
  else
    return refuse(other, "it has no group for each column");
  return Error::success();
}

Expected<TensorView> WeightFinder::convertPart(StringRef name,
                                               ArrayRef<int64_t> shape,
                                               int64_t expert) {
  ArrayRef<int64_t> factors = ArrayRef(weight.repeat).take_back(shape.size());
  Expected<TensorView> part = getStep(Step::kZeroPoints).empty()
                                  ? findPart(name, shape, factors)
                                  : findPairs(name, shape, factors);
  if (!part)
    return part;
  if (getStep(Step::kValue) == "reciprocal" && part->dtype->isFloat())
    part = getReciprocals(*part);
  if (getStep(Step::kValue) == "order" && weight.dtype->isInteger()) {
    Expected<std::vector<int32_t>> order = findOrder(name);
    if (!order)
      return order.takeError();
    part = TensorView::ownElements(*DType::lookup("i32"), shape, *order);
  }
  if (alternates && shape.size() >= 2) {
    std::vector<int32_t> order;
    for (int32_t first : {0, 1})
      for (int32_t row = first; row < shape.end()[-2]; row += 2)
        order.push_back(row);
    part = reorder(*part, shape.size() - 2, order);
  }
  if (!getStep(Step::kColumnsBy).empty())
    if (Error error = reorderColumns(name, *part))
      return error;
  if (getStep(Step::kRowsBy).empty())
    return part;

  std::string other = substitute(
      spell(getStep(Step::kRowsBy).str(), layer).front(), kExpertField, expert);
  Expected<std::vector<int32_t>> order = findOrder(other);
  if (!order)
    return order.takeError();
  if (shape.empty() || static_cast<size_t>(shape.front()) != order->size())
    return refuse(other, "it has no group for each row of '" + name + "'");
  return reorder(*part, 0, *order);
}

//===----------------------------------------------------------------------===//
// Whole weights
//===----------------------------------------------------------------------===//

Expected<std::vector<TensorView>> WeightFinder::findRuns() {
  Shape shape = weight.fullShape;
  int64_t numExperts = 1;
  if (!shape.empty() && isPerExpert(names)) {
    numExperts = shape.front();
    shape.erase(shape.begin());
  }
  size_t rowRank = std::min<size_t>(shape.size(),
                                    getStep(Step::kZeroPoints).empty() ? 2 : 3);
  if (auto numParts = static_cast<int64_t>(names.size()); numParts > 1) {
    int64_t *rows = shape.end() - rowRank;
    if (shape.empty() || *rows % numParts != 0)
      return makeFileError(checkpoint.getOrigin(),
                           "weight '{0}' has the shape {1}, which {2} tensors "
                           "of equal shape cannot fill",
                           weight.name, formatShape(weight.fullShape),
                           numParts);
    *rows /= numParts;
  }

  std::vector<TensorView> runs;
  for (int64_t expert : seq(numExperts)) {
    SmallVector<TensorView, 2> parts;
    columnOrder.clear();
    for (StringRef name : names)
      if (Error error =
              convertPart(substitute(name, kExpertField, expert), shape, expert)
                  .moveInto(parts.emplace_back()))
        return error;
    if (parts.size() == 1 || getStep(Step::kParts) != "interleaved")
      concatenateRows(parts, rowRank, runs);
    else if (all_equal(map_range(parts, [](auto &part) { return part.dtype; })))
      runs.push_back(stack(parts, shape.size() - rowRank + 1));
    else
      return refuse(names.back(),
                    "its type is not that of '" + names.front() + "'");
  }
  // Every shape can fit a model that has more experts than the layer.
  for (StringRef name : names)
    if (std::string surplus = substitute(name, kExpertField, numExperts);
        surplus != name && checkpoint.contains(surplus))
      return makeFileError(checkpoint.getOrigin(),
                           "holds '{0}', but weight '{1}' has only {2} experts",
                           surplus, weight.name, numExperts);
  return runs;
}

Expected<TensorView> WeightFinder::findLargest() {
  const DType &f32 = *DType::lookup("f32");
  float largest = 0;
  for (int64_t expert : seq(isPerExpert(names) ? weight.largestOf : 1)) {
    for (StringRef pattern : names) {
      std::string name = substitute(pattern, kExpertField, expert);
      std::vector<float> values(isPerExpert(names) ? 1 : weight.largestOf);
      Expected<TensorView> part =
          findPart(name, static_cast<int64_t>(values.size()));
      if (!part)
        return part;
      convertElements(*part, f32, values.data());
      for (float value : values) {
        if (!std::isfinite(value) || value < 0)
          return makeFileError(checkpoint.getOrigin(),
                               "tensor '{0}' holds {1}, which is no scale",
                               name, value);
        largest = std::max(largest, value);
      }
    }
  }
  if (largest == 0)
    return makeFileError(checkpoint.getOrigin(),
                         "'{0}' is 0, but weight '{1}' must be positive",
                         names.front(), weight.name);
  return TensorView::ownElements(f32, weight.fullShape, std::vector{largest});
}

static Expected<std::vector<TensorView>>
findWeight(Checkpoint &checkpoint, const TensorSpec &weight,
           std::optional<int64_t> layer) {
  for (StringRef name : weight.checkpoint)
    if (!layer && name.contains(kLayerField))
      return makeFileError(checkpoint.getOrigin(),
                           "cannot look up '{0}' without a layer's index",
                           name);
  WeightFinder finder(checkpoint, weight, layer.value_or(0));
  if (weight.largestOf == 0)
    return finder.findRuns();
  std::vector<TensorView> runs(1);
  if (Error error = finder.findLargest().moveInto(runs.front()))
    return error;
  return runs;
}

Expected<WeightRuns> Checkpoint::findWeights(const Manifest &manifest,
                                             std::optional<int64_t> layer) {
  WeightRuns weights(manifest.weights.size());
  for (auto [spec, runs] : zip_equal(manifest.weights, weights)) {
    if (spec.isPlacement)
      continue;
    const TensorSpec &stored = spec.remainderOf.empty()
                                   ? spec
                                   : *manifest.lookupWeight(spec.remainderOf);
    if (Error error = findWeight(*this, stored, layer).moveInto(runs))
      return error;
    if (&stored != &spec)
      for (TensorView &run : runs)
        run = getRemainder(run, *stored.dtype);
  }
  // Last, since it asks which tensors were taken, and one that is missing or
  // misshapen says more.
  if (Error error = checkModel(manifest, layer.value_or(0)))
    return error;
  return weights;
}
