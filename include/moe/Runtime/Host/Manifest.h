//===- Manifest.h - What an emitted library says of itself ------*- C++ -*-===//

#ifndef MOE_RUNTIME_HOST_MANIFEST_H
#define MOE_RUNTIME_HOST_MANIFEST_H

#include "moe-c/Runtime.h"
#include "moe/Runtime/Generated.h"
#include "moe/Runtime/Host/Tensor.h"
#include "moe/Support/WeightConversion.h"
#include "llvm/Support/Error.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace mlir::moe {

/// How one dimension of a weight is shared out: it is taken as `parts` equal
/// runs, and each of those is cut into a share for each rank of `axis`.
struct Split {
  int64_t dim = 0;
  MoeAxis axis = MoeAxis::All;
  int64_t parts = 1;
};

/// An input, weight or output of a layer.
struct TensorSpec {
  /// In a shape, the token count. Only the first dimension can be.
  static constexpr int64_t kTokens = -1;

  std::string name;
  const DType *dtype = nullptr;
  Shape shape;
  /// Of its address, in bytes.
  int64_t alignment = MOE_ALIGNMENT;
  /// A weight's `moe.checkpoint`, or else its name.
  std::vector<std::string> checkpoint;
  /// Its `moe.alternatives`, `moe.transposed`, `moe.repeat` and `moe.largest`.
  /// Each is empty, false or zero if absent.
  std::vector<std::vector<std::string>> alternatives;
  bool isTransposed = false;
  std::vector<int64_t> repeat;
  int64_t largestOf = 0;
  WeightConversion conversion;
  /// Its `moe.remainder_of`: the name of a float weight of its shape.
  std::string remainderOf;
  /// The shape of the whole weight, of which `splits` leave one rank `shape`.
  Shape fullShape;
  std::vector<Split> splits;
  /// Whether this weight is the map from experts to ranks.
  bool isPlacement = false;
  /// Whether an output is there only for the backward pass.
  bool isSaved = false;
  /// Whether this output has yet to be summed over the ranks.
  bool isPartial = false;

  bool hasTokens() const { return !shape.empty() && shape.front() == kTokens; }
};

struct Manifest {
  /// `origin` names the library in errors.
  static llvm::Expected<Manifest> parse(llvm::StringRef text,
                                        llvm::StringRef origin);

  /// Returns null if there is no such weight.
  const TensorSpec *lookupWeight(llvm::StringRef name) const;
  bool splitsTokens() const { return mesh.tokenParts > 1; }

  std::string target;
  MoeMesh mesh = {1, 1, 1};
  std::optional<int64_t> layer;
  /// Zero if it is not known.
  int64_t flopsPerToken = 0;
  bool hasIndependentTokens = false;
  /// The inputs and weights for which the backward pass gives gradients.
  std::vector<std::string> gradients;
  /// The layer's `moe.model_types`, `moe.foreign_tensors` and `moe.config`.
  std::vector<std::string> modelTypes;
  std::vector<std::string> foreignTensors;
  std::map<std::string, std::string> config;
  /// There is at least one input, and each has tokens. No weight does.
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> weights;
  /// There is at least one.
  std::vector<TensorSpec> outputs;
};

} // namespace mlir::moe

#endif // MOE_RUNTIME_HOST_MANIFEST_H
