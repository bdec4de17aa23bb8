//===- Weights.cpp - Finding a weight among a checkpoint's tensors --------===//

#include "Rearrange.h"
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
      : checkpoint(checkpoint), weight(weight),
        names(spell(weight.checkpoint, layer)) {
    // If none is there, errors name the usual tensors.
    for (ArrayRef<std::string> alternative : weight.alternatives) {
      std::vector<std::string> others = spell(alternative, layer);
      mayBeEither |= others == names;
      if (!holds(names.front()) && holds(others.front())) {
        names = std::move(others);
        isTransposed = false;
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
  Expected<TensorView> findPart(StringRef name, ArrayRef<int64_t> shape);

  Checkpoint &checkpoint;
  const TensorSpec &weight;
  std::vector<std::string> names;
  bool isTransposed = weight.isTransposed;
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
                                            ArrayRef<int64_t> shape) {
  Expected<const SafetensorsFile &> file =
      checkpoint.findFile(name, weight.name);
  if (!file)
    return file.takeError();
  Expected<TensorView> tensor = file->getTensor(name, *weight.dtype);
  if (!tensor)
    return tensor;

  ArrayRef<int64_t> factors = ArrayRef(weight.repeat).take_back(shape.size());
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

Expected<std::vector<TensorView>> WeightFinder::findRuns() {
  Shape shape = weight.fullShape;
  int64_t numExperts = 1;
  if (!shape.empty() && isPerExpert(names)) {
    numExperts = shape.front();
    shape.erase(shape.begin());
  }
  size_t rowRank = std::min<size_t>(shape.size(), 2);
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
    for (StringRef name : names)
      if (Error error = findPart(substitute(name, kExpertField, expert), shape)
                            .moveInto(parts.emplace_back()))
        return error;
    concatenateRows(parts, rowRank, runs);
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
  return TensorView::own(
      f32, weight.fullShape,
      std::string(reinterpret_cast<const char *>(&largest), sizeof(largest)));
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
