//===- ImportOptions.h - Which layer of a model, and how --------*- C++ -*-===//

#ifndef MOE_MODEL_IMPORTOPTIONS_H
#define MOE_MODEL_IMPORTOPTIONS_H

#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <optional>
#include <string>

namespace mlir::moe {

/// What decides each token's experts.
enum class Routing : uint8_t {
  /// The layer's own gate.
  Gate,
  /// The caller's `router_logits`.
  Logits,
  /// The caller's `topk_ids` and `topk_weights`.
  Ids
};

/// The type of the weights and activations.
enum class Precision : uint8_t { BF16, F16, F32 };

/// Low-rank adapters beside the routed experts' projections.
struct LoRA {
  /// That of the first projection, and of the second. Zero leaves one alone.
  int64_t inRank = 0, outRank = 0;
  /// How many there are, if each token chooses one. With zero, all have the
  /// same.
  int64_t adapters = 0;
};

struct ImportOptions {
  /// By default, the model's first MoE layer.
  std::optional<int64_t> layer;
  Routing routing = Routing::Gate;
  /// By default, the checkpoint's.
  std::optional<Precision> dtype;
  /// Whether a 16-bit layer keeps its router's weights in f32. By default, if
  /// its family or the checkpoint beside its config does.
  std::optional<bool> f32Router;
  /// Leaves the shared expert and the latent projections to the caller.
  bool expertsOnly = false;
  /// The known `model_type` as which a model of an unknown one is read.
  std::string family = "";
  LoRA lora = {};
};

/// Returns the config of `model`, which is a folder or its config.json.
std::string getConfigPath(llvm::StringRef model);

} // namespace mlir::moe

#endif // MOE_MODEL_IMPORTOPTIONS_H
