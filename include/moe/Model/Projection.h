//===- Projection.h - One matrix product of a layer -------------*- C++ -*-===//

#ifndef MOE_MODEL_PROJECTION_H
#define MOE_MODEL_PROJECTION_H

#include "moe/Dialect/Moe/IR/Enums.h"

#include <optional>
#include <string>
#include <tuple>

namespace mlir::moe {

/// The tool whose names and packing a checkpoint has.
enum class Quantizer : uint8_t {
  /// Any whose tensors are the op's.
  Plain,
  /// Transposed, in words along N.
  Awq,
  /// Transposed, in words along K. The first format's zero points are less one.
  Gptq,
  GptqV2,
  /// compressed-tensors, where it has a signed byte for each integer.
  Unpacked,
  /// compressed-tensors, where its global scale is a divisor.
  Dividing
};

/// How a checkpoint quantises a matrix.
struct Scheme {
  /// As a block's size: as large as the matrix.
  static constexpr int64_t kWhole = 0;

  Encoding encoding = Encoding::E4M3;
  int64_t blockRows = 1;
  int64_t blockColumns = kWhole;
  /// Whether the input's dynamic scales are powers of two.
  bool powerOfTwo = false;
  bool hasInputScale = false;
  /// Larger magnitudes of the input saturate.
  std::optional<float> inputBound = std::nullopt;
  Quantizer quantizer = Quantizer::Plain;
  /// Whether a tensor says which group each column belongs to.
  bool isReordered = false;

  auto tie() const {
    return std::tie(encoding, blockRows, blockColumns, powerOfTwo,
                    hasInputScale, inputBound, quantizer, isReordered);
  }
  bool operator==(const Scheme &other) const { return tie() == other.tie(); }
  bool operator!=(const Scheme &other) const { return tie() != other.tie(); }
};

/// The tensors whose rows make up a weight, for each way to store it.
using Layouts = SmallVector<SmallVector<std::string, 2>, 2>;

/// A tensor's name follows from its weights': `a.weight` has `a.bias`, whereas
/// the stacked parameter `a` has `a_bias`.
struct Suffix {
  StringRef ofModule;
  StringRef ofParameter;
};

/// Multiplies rows of `depth` to give rows of `width`.
struct Projection {
  /// Returns the names of the tensors that go with the weights.
  Layouts getNames(Suffix suffix) const {
    Layouts result = weights;
    for (auto &layout : result) {
      for (std::string &name : layout) {
        StringRef stem = name;
        bool isModule = stem.consume_back(".weight");
        name = (stem + (isModule ? suffix.ofModule : suffix.ofParameter)).str();
      }
    }
    return result;
  }

  /// Names its op and its arguments.
  StringRef name;
  int64_t width = 0;
  int64_t depth = 0;
  /// The names of its unquantised weights. A described layer has none.
  Layouts weights;
  /// Zero for a dense product.
  int64_t numExperts = 0;
  /// How many equal runs of its rows are each quantised on their own.
  int64_t parts = 1;
  /// Whether the first layout holds [K, N] matrices, unless they are packed.
  /// Without a layout, whether the layer takes them so.
  bool isTransposed = false;
  bool hasBias = false;
  std::optional<Scheme> scheme = std::nullopt;
  /// Whether its rows alternate between the tensors of a layout.
  bool isInterleaved = false;
  /// Whether its parts' rows alternate in the first layout.
  bool alternates = false;
  /// Whether each tensor is one matrix, with the experts' below each other.
  bool isFlat = false;
};

} // namespace mlir::moe

#endif // MOE_MODEL_PROJECTION_H
