//===- Checkpoint.h - A model's weights, in one file or shards --*- C++ -*-===//

#ifndef MOE_RUNTIME_CHECKPOINT_CHECKPOINT_H
#define MOE_RUNTIME_CHECKPOINT_CHECKPOINT_H

#include "moe/Runtime/Checkpoint/Manifest.h"
#include "moe/Runtime/Checkpoint/Safetensors.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"

#include <functional>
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

  /// If set, is told of each shard before it is opened, and may download it.
  std::function<void(llvm::StringRef path)> fetch;

  /// Returns the runs of elements that make up a whole weight when they are
  /// laid end to end. Each can be converted to the weight's type, and lives as
  /// long as the checkpoint. Their data is read only if it must be
  /// rearranged.
  llvm::Expected<std::vector<TensorView>>
  findWeight(const TensorSpec &weight, std::optional<int64_t> layer);

  /// The file or folder that lists the tensors.
  llvm::StringRef getOrigin() const { return origin; }
  bool contains(llvm::StringRef name) const { return locations.contains(name); }

  /// Opens the file that holds a tensor. Errors say that `weight` needs it.
  llvm::Expected<const SafetensorsFile &> findFile(llvm::StringRef name,
                                                   llvm::StringRef weight);

private:
  llvm::Error addFolder(llvm::StringRef folder);
  llvm::Error addIndex(llvm::StringRef path);
  llvm::Error addFile(llvm::StringRef path);
  llvm::Expected<const SafetensorsFile &> getFile(llvm::StringRef path);

  std::string origin;
  /// The paths of the files that hold each tensor.
  llvm::StringMap<llvm::SmallVector<std::string, 1>> locations;
  llvm::StringMap<SafetensorsFile> files;
};

} // namespace mlir::moe

#endif // MOE_RUNTIME_CHECKPOINT_CHECKPOINT_H
