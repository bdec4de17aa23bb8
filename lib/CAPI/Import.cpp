//===- Import.cpp - Importing a model's layer, from C ---------------------===//

#include "moe/Import/Import.h"

#include "Arguments.h"
#include "mlir/CAPI/IR.h"
#include "moe-c/Compiler.h"
#include "llvm/ADT/StringSwitch.h"

#include <optional>

using namespace mlir;
using namespace mlir::moe;

static llvm::Expected<ImportOptions> convert(const MoeImportOptions &given) {
  ImportOptions options;
  if (given.layer)
    options.layer = *given.layer;
  if (given.f32_router)
    options.f32Router = *given.f32_router;
  if (given.routing) {
    auto routing = llvm::StringSwitch<std::optional<Routing>>(given.routing)
                       .Case("gate", Routing::Gate)
                       .Case("logits", Routing::Logits)
                       .Case("ids", Routing::Ids)
                       .Default(std::nullopt);
    if (!routing)
      return llvm::createStringError(
          "routing is '%s', but must be gate, logits or ids", given.routing);
    options.routing = *routing;
  }
  if (given.dtype) {
    options.dtype = llvm::StringSwitch<std::optional<Precision>>(given.dtype)
                        .Case("bf16", Precision::BF16)
                        .Case("f16", Precision::F16)
                        .Case("f32", Precision::F32)
                        .Default(std::nullopt);
    if (!options.dtype)
      return llvm::createStringError(
          "dtype is '%s', but must be bf16, f16 or f32", given.dtype);
  }
  return options;
}

static llvm::Expected<OwningOpRef<ModuleOp>>
importLayer(MlirContext context, const char *model,
            const MoeImportOptions *given) {
  if (mlirContextIsNull(context))
    return llvm::createStringError("the context is null");
  if (!model)
    return llvm::createStringError("the model's path is null");
  llvm::Expected<MoeImportOptions> fields = readOptions(given);
  if (!fields)
    return fields.takeError();
  llvm::Expected<ImportOptions> options = convert(*fields);
  if (!options)
    return options.takeError();
  return importModel(*unwrap(context), model, *options);
}

MlirModule moe_import_model(MlirContext context, const char *model,
                            const MoeImportOptions *options,
                            MlirStringCallback report, void *userData) {
  llvm::Expected<OwningOpRef<ModuleOp>> module =
      importLayer(context, model, options);
  if (module)
    return wrap(module->release());
  Reporter{report, userData}(module.takeError());
  return {};
}
