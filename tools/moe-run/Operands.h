//===- Operands.h - A layer's tensors, found in files -----------*- C++ -*-===//

#ifndef MOE_TOOLS_MOE_RUN_OPERANDS_H
#define MOE_TOOLS_MOE_RUN_OPERANDS_H

#include "moe/Runtime/Checkpoint/Checkpoint.h"
#include "moe/Runtime/Checkpoint/Manifest.h"
#include "moe/Runtime/Checkpoint/Safetensors.h"

#include <optional>
#include <vector>

namespace mlir::moe {

/// What one call is given, in the manifest's order. All of it has been checked
/// against the manifest; none of it has been read or converted.
struct Operands {
  /// `checkpoint` may be null if the layer has no weights.
  static llvm::Expected<Operands> find(const Manifest &manifest,
                                       const SafetensorsFile &inputFile,
                                       Checkpoint *checkpoint,
                                       std::optional<int64_t> layer);

  int64_t numTokens = 0;
  std::vector<TensorView> inputs;
  /// The runs of elements of each weight.
  std::vector<std::vector<TensorView>> weights;
  /// An output's tokens are laid out like those of the first input.
  std::vector<Shape> outputShapes;
};

} // namespace mlir::moe

#endif // MOE_TOOLS_MOE_RUN_OPERANDS_H
