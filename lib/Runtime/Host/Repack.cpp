//===- Repack.cpp - Undoing quantisers' packings --------------------------===//

#include "Repack.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>
#include <numeric>

using namespace llvm;
using namespace mlir;
using namespace mlir::moe;

TensorView moe::unpackNibbles(const TensorView &tensor, bool isAwq) {
  constexpr size_t kWordNibbles = 8;
  std::string bytes(2 * tensor.bytes.size(), '\0');
  for (size_t i = 0; i < bytes.size(); ++i) {
    size_t own = i % kWordNibbles;
    size_t source = isAwq ? i - own + own / 2 + own % 2 * 4 : i;
    bytes[i] =
        static_cast<char>(tensor.bytes[source / 2] >> source % 2 * 4 & 0xF);
  }
  Shape shape = tensor.shape;
  shape.back() *= static_cast<int64_t>(2 * tensor.dtype->size);
  return TensorView::own(*DType::lookup("u8"), shape, std::move(bytes));
}

TensorView moe::packNibbles(const TensorView &tensor) {
  std::string bytes(tensor.bytes.size() / 2, '\0');
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] =
        static_cast<char>(tensor.bytes[2 * i] | tensor.bytes[2 * i + 1] << 4);
  Shape shape = tensor.shape;
  shape.back() /= 2;
  return TensorView::own(*tensor.dtype, shape, std::move(bytes));
}

TensorView moe::addToIntegers(const TensorView &tensor, uint32_t term) {
  std::string bytes = tensor.bytes.str();
  size_t size = tensor.dtype->size;
  for (size_t at = 0; at < bytes.size(); at += size) {
    uint32_t value = 0;
    std::memcpy(&value, &bytes[at], size);
    value += term;
    std::memcpy(&bytes[at], &value, size);
  }
  return TensorView::own(*tensor.dtype, tensor.shape, std::move(bytes));
}

std::optional<std::vector<int32_t>> moe::sortByGroup(const TensorView &tensor) {
  std::vector<int32_t> groups(tensor.getNumElements()), order(groups.size());
  convertElements(tensor, *DType::lookup("i32"), groups.data());
  std::iota(order.begin(), order.end(), 0);
  sort(order, [&](int32_t a, int32_t b) {
    return std::pair(groups[a], a) < std::pair(groups[b], b);
  });
  size_t size = count(groups, 0);
  for (auto [place, index] : enumerate(order))
    if (size == 0 || static_cast<size_t>(groups[index]) != place / size)
      return std::nullopt;
  return order;
}

/// Returns the bytes that follow each other for one index before `dim`.
static size_t getPieceBytes(const TensorView &tensor, size_t dim) {
  return product_of(ArrayRef(tensor.shape).drop_front(dim)) *
         tensor.dtype->size;
}

TensorView moe::reorder(const TensorView &tensor, size_t dim,
                        ArrayRef<int32_t> order) {
  size_t size = getPieceBytes(tensor, dim + 1);
  std::string bytes;
  bytes.reserve(tensor.bytes.size());
  while (bytes.size() < tensor.bytes.size()) {
    const char *first = tensor.bytes.data() + bytes.size();
    for (int32_t index : order)
      bytes.append(first + index * size, size);
  }
  return TensorView::own(*tensor.dtype, tensor.shape, std::move(bytes));
}

TensorView moe::stack(ArrayRef<TensorView> parts, size_t dim) {
  const TensorView &first = parts.front();
  size_t size = getPieceBytes(first, dim);
  std::string bytes;
  for (size_t at = 0; at < first.bytes.size(); at += size)
    for (const TensorView &part : parts)
      bytes += part.bytes.substr(at, size);
  Shape shape = first.shape;
  shape.insert(shape.begin() + dim, static_cast<int64_t>(parts.size()));
  return TensorView::own(*first.dtype, shape, std::move(bytes));
}

TensorView moe::getReciprocals(const TensorView &tensor) {
  const DType &f32 = *DType::lookup("f32");
  std::vector<float> values(tensor.getNumElements());
  convertElements(tensor, f32, values.data());
  for (float &value : values)
    value = 1 / value;
  return TensorView::ownElements(f32, tensor.shape, values);
}
