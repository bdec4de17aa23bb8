//===- Manifest.h - What an emitted library says of itself ------*- C++ -*-===//

#ifndef MOE_RUNTIME_CHECKPOINT_MANIFEST_H
#define MOE_RUNTIME_CHECKPOINT_MANIFEST_H

#include "moe/Runtime/Checkpoint/Tensor.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>
#include <vector>

namespace mlir::moe {

/// An input, weight or output of a layer.
struct TensorSpec {
  /// In a shape, the token count. Only the first dimension can be.
  static constexpr int64_t kTokens = -1;

  std::string name;
  const DType *dtype = nullptr;
  Shape shape;
  /// A weight's `moe.checkpoint`, or else its name.
  std::vector<std::string> checkpoint;

  bool hasTokens() const { return !shape.empty() && shape.front() == kTokens; }
};

struct Manifest {
  /// `origin` names the library in errors.
  static llvm::Expected<Manifest> parse(llvm::StringRef text,
                                        llvm::StringRef origin);

  std::string target;
  std::optional<int64_t> layer;
  /// There is at least one input, and each has tokens. No weight does.
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> weights;
  /// There is at least one.
  std::vector<TensorSpec> outputs;
};

} // namespace mlir::moe

#endif // MOE_RUNTIME_CHECKPOINT_MANIFEST_H
