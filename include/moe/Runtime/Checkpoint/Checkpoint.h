//===- Checkpoint.h - A model's weights, in one file or shards --*- C++ -*-===//

#ifndef MOE_RUNTIME_CHECKPOINT_CHECKPOINT_H
#define MOE_RUNTIME_CHECKPOINT_CHECKPOINT_H

#include "moe/Runtime/Checkpoint/Manifest.h"
#include "moe/Runtime/Checkpoint/Safetensors.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>
#include <vector>

namespace mlir::moe {

/// A shard that an index lists is opened only when one of its tensors is
/// needed.
class Checkpoint {
public:
  /// `model` is a folder, its config.json, an index or one safetensors file.
  static llvm::Expected<Checkpoint> open(llvm::StringRef model);

  /// Returns the runs of elements that make up a whole weight when they are
  /// laid end to end. Each can be converted to the weight's type, and lives as
  /// long as the checkpoint. Their data is not read.
  llvm::Expected<std::vector<TensorView>>
  findWeight(const TensorSpec &weight, std::optional<int64_t> layer);

private:
  llvm::Error addFolder(llvm::StringRef folder);
  llvm::Error addIndex(llvm::StringRef path);
  llvm::Error addFile(llvm::StringRef path);
  llvm::Expected<const SafetensorsFile &> getFile(llvm::StringRef path);

  /// Finds a tensor of `shape` that is part of `weight`.
  llvm::Expected<TensorView> findPart(llvm::StringRef name,
                                      llvm::ArrayRef<int64_t> shape,
                                      const TensorSpec &weight);

  /// The file or folder that lists the tensors.
  std::string origin;
  /// The paths of the files that hold each tensor.
  llvm::StringMap<llvm::SmallVector<std::string, 1>> locations;
  llvm::StringMap<SafetensorsFile> files;
};

} // namespace mlir::moe

#endif // MOE_RUNTIME_CHECKPOINT_CHECKPOINT_H
