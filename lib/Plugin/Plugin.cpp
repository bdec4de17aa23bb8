//===- Plugin.cpp - The dialects and passes, for stock mlir-opt -----------===//

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "moe/Pipelines/Pipelines.h"

using namespace mlir;

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "moe", MOE_VERSION,
          [](DialectRegistry *registry) {
            moe::registerDialects(*registry);
            // So that one flag loads all.
            moe::registerPasses();
          }};
}

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "moe", MOE_VERSION, moe::registerPasses};
}
