//===- Checkpoint.h - A model's weights, in one file or shards --*- C++ -*-===//

#ifndef MOE_RUNTIME_CHECKPOINT_CHECKPOINT_H
#define MOE_RUNTIME_CHECKPOINT_CHECKPOINT_H

#include "moe/Runtime/Checkpoint/Manifest.h"
#include "moe/Runtime/Checkpoint/Safetensors.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Error.h"

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace mlir::moe {

/// For each weight, the runs of elements that make up the whole of it when they
/// are laid end to end. Each can be converted to the weight's type, and lives
/// as long as the checkpoint.
using WeightRuns = std::vector<std::vector<TensorView>>;

/// A shard that an index lists is opened only when one of its tensors is
/// needed.
class Checkpoint {
public:
  /// `model` is a folder, its config.json, an index or one safetensors file.
  static llvm::Expected<Checkpoint> open(llvm::StringRef model);

  /// If set, is told of each shard before it is opened, and may download it.
  std::function<void(llvm::StringRef path)> fetch;

  /// `layer` fills the `{layer}` of the tensors' names. A placement gets no
  /// runs. Data is read only if it must be rearranged.
  llvm::Expected<WeightRuns> findWeights(const Manifest &manifest,
                                         std::optional<int64_t> layer);

  /// Returns every file that belongs to the checkpoint.
  std::vector<std::string> getPaths() const;
  /// The file or folder that lists the tensors.
  llvm::StringRef getOrigin() const { return origin; }
  bool contains(llvm::StringRef name) const { return locations.contains(name); }

  /// Opens the file that holds a tensor. Errors say that `weight` needs it.
  llvm::Expected<const SafetensorsFile &> findFile(llvm::StringRef name,
                                                   llvm::StringRef weight);

private:
  llvm::Error checkModel(const Manifest &manifest, int64_t layer) const;
  llvm::Error addFolder(llvm::StringRef folder);
  llvm::Error addIndex(llvm::StringRef path);
  llvm::Error addFile(llvm::StringRef path);
  llvm::Expected<const SafetensorsFile &> getFile(llvm::StringRef path);

  std::string origin;
  /// Empty unless the checkpoint was named as a model. It need not exist.
  std::string config;
  /// The paths of the files that hold each tensor.
  llvm::StringMap<llvm::SmallVector<std::string, 1>> locations;
  llvm::StringMap<SafetensorsFile> files;
  /// The tensors that have been looked for.
  llvm::StringSet<> used;
};

} // namespace mlir::moe

#endif // MOE_RUNTIME_CHECKPOINT_CHECKPOINT_H
