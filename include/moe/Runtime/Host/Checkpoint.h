//===- Checkpoint.h - A model's weights, in one file or shards --*- C++ -*-===//

#ifndef MOE_RUNTIME_HOST_CHECKPOINT_H
#define MOE_RUNTIME_HOST_CHECKPOINT_H

#include "moe/Runtime/Host/Manifest.h"
#include "moe/Runtime/Host/Safetensors.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Error.h"

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace mlir::moe {

struct LayerSpec;

/// For each weight, the runs of elements that make up the whole of it when they
/// are laid end to end. Each can be converted to the weight's type, and lives
/// as long as the checkpoint.
using WeightRuns = std::vector<std::vector<TensorView>>;

/// A shard that an index lists is opened only when one of its tensors is
/// needed.
class Checkpoint {
public:
  /// Is told of each file before it is looked for, and may download it.
  using Fetch = std::function<void(llvm::StringRef path)>;

  /// `model` is a folder, its config.json, an index or one safetensors file.
  static llvm::Expected<Checkpoint> open(llvm::StringRef model,
                                         Fetch fetch = nullptr);

  /// `layer` fills the `{layer}` of the tensors' names. A placement gets no
  /// runs. Data is read only if it must be rearranged.
  llvm::Expected<WeightRuns> findWeights(const Manifest &manifest,
                                         std::optional<int64_t> layer);

  /// Returns true if the router is stored in f32 among narrower experts, and a
  /// 16-bit type would round it.
  bool hasF32Router(const LayerSpec &spec, int64_t layer);

  /// Returns every file that belongs to the checkpoint.
  std::vector<std::string> getPaths() const;
  /// The file or folder that lists the tensors.
  llvm::StringRef getOrigin() const { return origin; }
  bool contains(llvm::StringRef name) const { return locations.contains(name); }

  /// Opens the file that holds a tensor. Errors say that `weight` needs it.
  llvm::Expected<const SafetensorsFile &> findFile(llvm::StringRef name,
                                                   llvm::StringRef weight);

private:
  /// These refuse another model's checkpoint, once its weights have been found.
  llvm::Error checkModel(const Manifest &manifest, int64_t layer);
  llvm::Error checkConfig(const Manifest &manifest, int64_t layer);
  llvm::Error checkUnusedTensors(const Manifest &manifest, int64_t layer);
  /// Refuses zero points, and columns that are reordered.
  llvm::Error checkGptq(llvm::StringRef module, int64_t layer);
  /// Finds the first spelling of `pattern` that is there, for the first expert.
  std::optional<TensorView> peek(llvm::StringRef pattern, int64_t layer);

  bool fetchIfAny(llvm::StringRef path) const;
  llvm::Error addFolder(llvm::StringRef folder);
  llvm::Error addIndex(llvm::StringRef path, llvm::StringRef folder);
  llvm::Error addFile(llvm::StringRef path);
  llvm::Expected<const SafetensorsFile &> getFile(llvm::StringRef path);

  Fetch fetch;
  std::string origin;
  /// The path of the config.json beside the tensors. It need not exist.
  std::string config;
  /// The paths of the files that hold each tensor.
  llvm::StringMap<llvm::SmallVector<std::string, 1>> locations;
  llvm::StringMap<SafetensorsFile> files;
  /// The tensors that have been looked for.
  llvm::StringSet<> used;
};

} // namespace mlir::moe

#endif // MOE_RUNTIME_HOST_CHECKPOINT_H
