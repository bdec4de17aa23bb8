//===- Tensor.h - Tensors in host memory ------------------------*- C++ -*-===//

#ifndef MOE_RUNTIME_HOST_TENSOR_H
#define MOE_RUNTIME_HOST_TENSOR_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace mlir::moe {

/// An element type. There is one object for each, so addresses compare.
struct DType {
  enum class Kind : uint8_t {
    Float,
    BrainFloat,
    Signed,
    Unsigned,
    /// fp8 weights, which mean nothing without their scales.
    Quantized,
    /// A power of two, stored as its biased exponent.
    Exponent
  };

  /// As a manifest spells it.
  llvm::StringRef name;
  Kind kind;
  size_t size;
  /// As a safetensors file spells it.
  llvm::StringRef fileName;

  /// False for the 8-bit floats, which convert by their own rules.
  bool isFloat() const {
    return kind == Kind::Float || kind == Kind::BrainFloat;
  }

  bool isInteger() const {
    return kind == Kind::Signed || kind == Kind::Unsigned;
  }

  bool convertsTo(const DType &other) const;

  /// Takes either spelling. Returns null for an unknown type.
  static const DType *lookup(llvm::StringRef name);
};

using Shape = llvm::SmallVector<int64_t, 4>;

/// Returns text such as "[16, 64]".
std::string formatShape(llvm::ArrayRef<int64_t> shape);

/// Returns nothing if a size is negative or the bytes overflow.
std::optional<size_t> countBytes(llvm::ArrayRef<int64_t> shape,
                                 const DType &dtype);

/// A dense, row-major tensor whose bytes, aligned or not, another object owns.
struct TensorView {
  const DType *dtype = nullptr;
  Shape shape;
  llvm::StringRef bytes;
  /// Keeps alive bytes that no file holds.
  std::shared_ptr<const std::string> storage = nullptr;

  static TensorView own(const DType &dtype, llvm::ArrayRef<int64_t> shape,
                        std::string bytes);
  template <typename T>
  static TensorView ownElements(const DType &dtype,
                                llvm::ArrayRef<int64_t> shape,
                                const std::vector<T> &elements) {
    return own(dtype, shape,
               {reinterpret_cast<const char *>(elements.data()),
                elements.size() * sizeof(T)});
  }

  size_t getNumElements() const { return bytes.size() / dtype->size; }
};

/// Writes the elements of `source` to `target` as `dtype`. Their type must
/// convert to that. Floats round to nearest even, but down to an exponent.
/// Integers saturate, so an id that is out of range never wraps into a valid
/// one.
void convertElements(const TensorView &source, const DType &dtype,
                     void *target);

/// Returns a finite element that would become infinite as `dtype`, if any.
std::optional<double> findOverflow(const TensorView &tensor,
                                   const DType &dtype);

} // namespace mlir::moe

#endif // MOE_RUNTIME_HOST_TENSOR_H
