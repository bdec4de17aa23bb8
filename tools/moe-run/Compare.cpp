//===- Compare.cpp - Checks outputs against known results -----------------===//

#include "Compare.h"

#include "moe/Support/Files.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/Path.h"

#include <algorithm>
#include <cmath>

using namespace llvm;
using namespace mlir::moe;

static constexpr double kDefaultTolerance = 0.015;

std::string Expectation::getCasePath(StringRef path) {
  return joinPath(sys::path::parent_path(path), "case.json");
}

static Expected<double> findTolerance(StringRef expectedPath) {
  std::string path = Expectation::getCasePath(expectedPath);
  if (!sys::fs::exists(path))
    return kDefaultTolerance;
  Expected<json::Object> object = readJsonObject(path);
  if (!object)
    return object.takeError();
  const json::Value *value = object->get("tolerance");
  if (!value)
    return kDefaultTolerance;
  std::optional<double> tolerance = value->getAsNumber();
  if (!tolerance || !std::isfinite(*tolerance) || *tolerance < 0)
    return makeFileError(
        path, "'tolerance' must be a finite number of at least 0, but is {0}",
        abbreviate(*value));
  return *tolerance;
}

static int64_t getRowWidth(ArrayRef<int64_t> shape) {
  return shape.empty() ? 1 : shape.back();
}

Expected<Expectation> Expectation::open(StringRef path,
                                        const Manifest &manifest,
                                        const Operands &operands,
                                        std::optional<double> tolerance) {
  Expected<SafetensorsFile> file = SafetensorsFile::open(path);
  if (!file)
    return file.takeError();
  Expectation expectation(std::move(*file));
  if (tolerance)
    expectation.tolerance = *tolerance;
  else if (Error error = findTolerance(path).moveInto(expectation.tolerance))
    return error;

  for (auto [index, spec, shape] :
       enumerate(manifest.outputs, operands.outputShapes)) {
    std::optional<TensorView> &tensor = expectation.tensors.emplace_back();
    if (index > 0 && !expectation.file.contains(spec.name))
      continue;
    if (Error error =
            expectation.file.getTensor(spec.name, *spec.dtype).moveInto(tensor))
      return error;
    // The same rows may be grouped into batches in another way.
    if (product_of(tensor->shape) != product_of(shape) ||
        getRowWidth(tensor->shape) != getRowWidth(shape))
      return makeFileError(
          path, "tensor '{0}' has the shape {1}, but the layer gives {2}",
          spec.name, formatShape(tensor->shape), formatShape(shape));
  }
  return expectation;
}

template <typename T>
static std::vector<T> getElements(const TensorView &tensor, StringRef dtype) {
  std::vector<T> elements(tensor.getNumElements());
  convertElements(tensor, *DType::lookup(dtype), elements.data());
  return elements;
}

/// Returns |actual - expected| / |expected|, or 0 where both are zero.
static double getRelativeError(ArrayRef<float> actual,
                               ArrayRef<float> expected) {
  double difference = 0;
  double norm = 0;
  for (size_t i : seq(actual.size())) {
    double wanted = expected[i];
    difference += (actual[i] - wanted) * (actual[i] - wanted);
    norm += wanted * wanted;
  }
  return difference == 0 ? 0 : std::abs(std::sqrt(difference / norm));
}

Error Expectation::compareFloats(const NamedTensor &output,
                                 const TensorView &expected,
                                 raw_ostream &stream) const {
  std::vector<float> actual = getElements<float>(output.tensor, "f32");
  std::vector<float> wanted = getElements<float>(expected, "f32");
  size_t width = getRowWidth(expected.shape);
  size_t numRows = actual.empty() ? 0 : actual.size() / width;
  size_t numFailed = 0;
  size_t worstRow = 0;
  double worst = 0;
  for (size_t row : seq(numRows)) {
    double error = getRelativeError(ArrayRef(actual).slice(row * width, width),
                                    ArrayRef(wanted).slice(row * width, width));
    if (std::isnan(error) || error > tolerance)
      ++numFailed;
    if (!std::isnan(worst) && (std::isnan(error) || error > worst)) {
      worst = error;
      worstRow = row;
    }
  }
  stream << output.name << ": "
         << format("worst relative error %.3g in %zu rows (tolerance %g)\n",
                   worst, numRows, tolerance);
  if (numFailed == 0)
    return Error::success();
  return makeFileError(file.getPath(),
                       "'{0}' is out of tolerance in {1} of {2} rows, most of "
                       "all in row {3}",
                       output.name, numFailed, numRows, worstRow);
}

Error Expectation::compareIntegers(const NamedTensor &output,
                                   const TensorView &expected,
                                   raw_ostream &stream) const {
  std::vector<int64_t> actual = getElements<int64_t>(output.tensor, "i64");
  std::vector<int64_t> wanted = getElements<int64_t>(expected, "i64");
  auto [got, want] =
      std::mismatch(actual.begin(), actual.end(), wanted.begin());
  if (got != actual.end())
    return makeFileError(file.getPath(),
                         "element {0} of '{1}' is {2}, but the layer gives {3}",
                         got - actual.begin(), output.name, *want, *got);
  stream << output.name << ": all " << actual.size() << " elements are equal\n";
  return Error::success();
}

Error Expectation::compare(ArrayRef<NamedTensor> outputs,
                           raw_ostream &stream) const {
  Error failures = Error::success();
  for (auto [output, expected] : zip_equal(outputs, tensors))
    if (expected)
      failures = joinErrors(std::move(failures),
                            expected->dtype->isFloat()
                                ? compareFloats(output, *expected, stream)
                                : compareIntegers(output, *expected, stream));
  return failures;
}
