//===- Quantization.h - Reads a quantization_config -------------*- C++ -*-===//

#ifndef MOE_LIB_MODEL_QUANTIZATION_H
#define MOE_LIB_MODEL_QUANTIZATION_H

#include "Config.h"
#include "ModuleSet.h"
#include "moe/Model/Projection.h"

#include <optional>

namespace mlir::moe {

/// Which modules of a checkpoint are quantised, and how.
class Quantization {
public:
  /// `section` is a `quantization_config`, and `model` describes the layers.
  Quantization(Config section, Config &model);

  /// Returns nothing if the checkpoint leaves `projection` unquantised.
  std::optional<Scheme> findScheme(const Projection &projection, int64_t layer);

private:
  /// A scheme for the modules that are named.
  struct Group {
    ModuleSet targets;
    Scheme scheme;
  };

  void readFp8(Config &model);
  void readCompressedTensors();
  /// `names` all stand for one matrix.
  std::optional<Scheme> findScheme(ArrayRef<std::string> names, bool isRouted);

  Config config;
  ModuleSet ignored;
  SmallVector<Group, 0> groups;
  /// The schemes of what no list names.
  std::optional<Scheme> routed;
  std::optional<Scheme> dense;
};

/// Reads the list `key` as the rows and columns of a block.
void readBlock(Config &config, StringRef key, Scheme &scheme);

/// Refuses the files beside a config in which quantisers state formats that are
/// not read. `isQuantized` says that the config has a `quantization_config`.
llvm::Error refuseQuantizationFiles(StringRef configPath, bool isQuantized);

} // namespace mlir::moe

#endif // MOE_LIB_MODEL_QUANTIZATION_H
