//===- Import.h - From a Hugging Face config to a layer ---------*- C++ -*-===//

#ifndef MOE_IMPORT_IMPORT_H
#define MOE_IMPORT_IMPORT_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/Error.h"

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

struct ImportOptions {
  /// By default, the model's first MoE layer.
  std::optional<int64_t> layer;
  Routing routing = Routing::Gate;
  /// By default, the checkpoint's.
  std::optional<Precision> dtype;
};

/// Builds one MoE layer of `model`, which is a folder or its config.json. Loads
/// the dialects that it needs into `context`.
llvm::Expected<OwningOpRef<ModuleOp>> importModel(MLIRContext &context,
                                                  StringRef model,
                                                  const ImportOptions &options);

/// Returns the file that `importModel` reads.
std::string getConfigPath(llvm::StringRef model);

} // namespace mlir::moe

#endif // MOE_IMPORT_IMPORT_H
