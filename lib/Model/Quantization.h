//===- Quantization.h - Reads a quantization_config -------------*- C++ -*-===//

#ifndef MOE_LIB_MODEL_QUANTIZATION_H
#define MOE_LIB_MODEL_QUANTIZATION_H

#include "Config.h"
#include "ModuleSet.h"
#include "moe/Model/Projection.h"

#include <optional>

namespace mlir::moe {

constexpr llvm::StringLiteral kQuantizationKey = "quantization_config";

struct EncodingName {
  StringRef name;
  Encoding encoding;
};

/// As descriptions spell them.
inline constexpr EncodingName kEncodingNames[] = {
    {"e4m3", Encoding::E4M3},   {"e4m3_a16", Encoding::E4M3A16},
    {"mxfp4", Encoding::E2M1},  {"nvfp4", Encoding::NVFP4},
    {"int4", Encoding::Int4},   {"int4_a8", Encoding::Int4A8},
    {"uint4", Encoding::UInt4}, {"int8", Encoding::Int8}};

/// Which modules of a checkpoint are quantised, and how.
class Quantization {
public:
  /// Reads the `quantization_config` of `owner`, or else ModelOpt's file beside
  /// it. `model` describes the layers. Returns nothing for a model with
  /// neither.
  static llvm::Expected<std::optional<Quantization>> find(Config &owner,
                                                          Config &model);

  /// ModelOpt's file keeps its errors apart from the config's.
  llvm::Error takeError() { return config.takeError(); }

  /// Returns nothing if the checkpoint leaves `projection` unquantised.
  std::optional<Scheme> findScheme(const Projection &projection, int64_t layer);

private:
  /// Modules that take one of compressed-tensors' groups, or of ModelOpt's
  /// algorithms.
  struct Targets {
    StringRef group;
    ModuleSet modules;
  };

  Quantization(Config section, StringRef method, Config &model);
  void readFp8(Config &model);
  void readGptq();
  void readAwq();
  void readModelOpt(bool followsFp8);
  void readCompressedTensors();
  /// Reads a group only once it is needed: others may have any format.
  Scheme getGroupScheme(StringRef group);
  /// `names` all stand for one matrix.
  std::optional<Scheme> findScheme(ArrayRef<std::string> names, bool isRouted);

  Config config;
  ModuleSet ignored;
  bool isCompressedTensors;
  /// In the order in which they are tried.
  SmallVector<Targets, 0> targets;
  /// The group of all that no target names, if any.
  std::optional<StringRef> linearGroup;
  llvm::StringMap<Scheme> groupSchemes;
  /// The schemes of what no list names.
  std::optional<Scheme> routed;
  std::optional<Scheme> dense;
};

/// Reads the list `key` as the rows and columns of a block.
void readBlock(Config &config, StringRef key, Scheme &scheme);

} // namespace mlir::moe

#endif // MOE_LIB_MODEL_QUANTIZATION_H
