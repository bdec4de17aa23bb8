//===- Rearrange.cpp - From a stored tensor to a weight's part ------------===//

#include "Rearrange.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

using namespace llvm;
using namespace mlir;
using namespace mlir::moe;

static Shape squeeze(ArrayRef<int64_t> shape) {
  Shape result(shape);
  erase(result, 1);
  return result;
}

std::optional<TensorView> moe::viewAs(const TensorView &tensor,
                                      ArrayRef<int64_t> shape,
                                      const DType &dtype) {
  TensorView view = tensor;
  view.shape.assign(shape.begin(), shape.end());
  bool fits = tensor.shape.size() == shape.size()
                  ? tensor.shape == view.shape
                  : squeeze(tensor.shape) == squeeze(shape);
  if (dtype.name == "u8" && !shape.empty()) {
    view.dtype = &dtype;
    fits = countBytes(shape, dtype) == tensor.bytes.size() &&
           ArrayRef(tensor.shape).take_front(shape.size() - 1) ==
               shape.drop_back();
  }
  return fits ? std::optional(view) : std::nullopt;
}

/// Works on bands of rows, so that both sides stay in the cache.
template <size_t Size>
static void transposeMatrix(const char *source, char *target, int64_t rows,
                            int64_t columns) {
  constexpr int64_t kBand = 32;
  for (int64_t first = 0; first < rows; first += kBand) {
    int64_t end = std::min(first + kBand, rows);
    for (int64_t column = 0; column < columns; ++column)
      for (int64_t row = first; row < end; ++row)
        std::memcpy(target + (column * rows + row) * Size,
                    source + (row * columns + column) * Size, Size);
  }
}

TensorView moe::transposeMatrices(const TensorView &tensor) {
  Shape shape = tensor.shape;
  int64_t rows = shape.end()[-2];
  int64_t columns = shape.back();
  std::swap(shape.end()[-2], shape.back());

  size_t size = tensor.dtype->size;
  auto *transpose = size == 1   ? transposeMatrix<1>
                    : size == 2 ? transposeMatrix<2>
                    : size == 4 ? transposeMatrix<4>
                                : transposeMatrix<8>;
  std::string bytes(tensor.bytes.size(), '\0');
  for (size_t at = 0; at < bytes.size(); at += rows * columns * size)
    transpose(tensor.bytes.data() + at, bytes.data() + at, rows, columns);
  return TensorView::own(*tensor.dtype, shape, std::move(bytes));
}

static void appendRepeated(std::string &bytes, StringRef source,
                           ArrayRef<int64_t> sourceShape,
                           ArrayRef<int64_t> factors, ArrayRef<int64_t> shape) {
  if (sourceShape == shape) {
    bytes += source;
    return;
  }
  size_t stride = source.size() / sourceShape.front();
  for (int64_t index : seq(shape.front()))
    appendRepeated(
        bytes, source.substr(index / factors.front() * stride, stride),
        sourceShape.drop_front(), factors.drop_front(), shape.drop_front());
}

TensorView moe::repeatElements(const TensorView &tensor,
                               ArrayRef<int64_t> factors,
                               ArrayRef<int64_t> shape) {
  std::string bytes;
  appendRepeated(bytes, tensor.bytes, tensor.shape, factors, shape);
  return TensorView::own(*tensor.dtype, shape, std::move(bytes));
}

TensorView moe::convertTensor(const TensorView &tensor, const DType &dtype) {
  std::string bytes(tensor.getNumElements() * dtype.size, '\0');
  convertElements(tensor, dtype, bytes.data());
  return TensorView::own(dtype, tensor.shape, std::move(bytes));
}

bool moe::isExact(const TensorView &tensor, const DType &dtype) {
  return convertTensor(convertTensor(tensor, dtype), *tensor.dtype).bytes ==
         tensor.bytes;
}

TensorView moe::getRemainder(const TensorView &tensor, const DType &dtype) {
  const DType &f32 = *DType::lookup("f32");
  std::vector<float> values(tensor.getNumElements());
  std::vector<float> rounded(values.size());
  convertElements(tensor, f32, values.data());
  convertElements(convertTensor(tensor, dtype), f32, rounded.data());
  for (auto [value, kept] : zip_equal(values, rounded))
    value -= kept;
  return TensorView::ownElements(f32, tensor.shape, values);
}
