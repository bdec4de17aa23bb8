//===- Operands.h - A layer's tensors, found in files -----------*- C++ -*-===//

#ifndef MOE_TOOLS_MOE_RUN_OPERANDS_H
#define MOE_TOOLS_MOE_RUN_OPERANDS_H

#include "moe/Runtime/Host/Checkpoint.h"
#include "moe/Runtime/Host/Manifest.h"
#include "moe/Runtime/Host/Safetensors.h"
#include "moe/Runtime/Host/Shard.h"

#include <optional>
#include <vector>

namespace mlir::moe {

/// What all ranks together are given, in the manifest's order. All of it has
/// been checked against the manifest; none of it has been read or converted.
struct Operands {
  /// `checkpoint` may be null if the layer has no weights.
  static llvm::Expected<Operands> find(const Manifest &manifest,
                                       const SafetensorsFile &inputFile,
                                       Checkpoint *checkpoint,
                                       std::optional<int64_t> layer);

  /// Sets `rankTokens` to `given`, or if that is empty to an even split.
  llvm::Error splitTokens(const Manifest &manifest,
                          llvm::ArrayRef<int64_t> given);

  int64_t numTokens = 0;
  /// How many of the tokens each rank takes, in turn. It is empty if every rank
  /// takes them all.
  std::vector<int64_t> rankTokens;
  Placement placement;
  std::vector<TensorView> inputs;
  WeightRuns weights;
  /// An output's tokens are laid out like those of the first input.
  std::vector<Shape> outputShapes;
};

} // namespace mlir::moe

#endif // MOE_TOOLS_MOE_RUN_OPERANDS_H
