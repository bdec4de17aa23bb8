//===- Import.h - From a Hugging Face config to a layer ---------*- C++ -*-===//

#ifndef MOE_IMPORT_IMPORT_H
#define MOE_IMPORT_IMPORT_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "moe/Model/ImportOptions.h"
#include "llvm/Support/Error.h"

namespace mlir::moe {

/// Builds one MoE layer of `model`, which is a folder, its config.json or a
/// description. Loads the dialects that it needs into `context`.
llvm::Expected<OwningOpRef<ModuleOp>> importModel(MLIRContext &context,
                                                  StringRef model,
                                                  const ImportOptions &options);

} // namespace mlir::moe

#endif // MOE_IMPORT_IMPORT_H
