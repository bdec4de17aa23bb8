//===- Description.h - A layer that belongs to no model ---------*- C++ -*-===//

#ifndef MOE_LIB_MODEL_DESCRIPTION_H
#define MOE_LIB_MODEL_DESCRIPTION_H

#include "Config.h"
#include "moe/Model/LayerSpec.h"

namespace mlir::moe {

/// Whether a file holds the fields of Python's `Description`, and no model's
/// config.
bool isDescription(const Config &config);

/// Unlike a config, it may hold no unknown key, and takes no `options`.
llvm::Expected<LayerSpec> readDescription(Config &config,
                                          const ImportOptions &options);

} // namespace mlir::moe

#endif // MOE_LIB_MODEL_DESCRIPTION_H
