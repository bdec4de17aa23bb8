/* Imports a model's layer, runs a pass on it, compiles it and loads it:
 *
 *   compile_model test/conformance/qwen3_moe ./layer.so
 */

#include "mlir-c/IR.h"
#include "mlir-c/Pass.h"
#include "moe-c/Compiler.h"
#include "moe-c/Dialect.h"
#include "moe-c/Runtime.h"

#include <dlfcn.h>
#include <stdio.h>

static void print(MlirStringRef text, void *file) {
  fwrite(text.data, 1, text.length, file);
}

static bool run_passes(MlirModule module, const char *pipeline) {
  MlirPassManager passes = mlirPassManagerCreate(mlirModuleGetContext(module));
  bool is_done =
      mlirLogicalResultIsSuccess(mlirOpPassManagerAddPipeline(
          mlirPassManagerGetAsOpPassManager(passes),
          mlirStringRefCreateFromCString(pipeline), print, stderr)) &&
      mlirLogicalResultIsSuccess(
          mlirPassManagerRunOnOp(passes, mlirModuleGetOperation(module)));
  mlirPassManagerDestroy(passes);
  return is_done;
}

static bool compile(MlirContext context, const char *model, const char *path) {
  MoeImportOptions import = {.struct_size = sizeof import, .dtype = "bf16"};
  MlirModule layer = moe_import_model(context, model, &import, print, stderr);
  if (mlirModuleIsNull(layer))
    return false;
  MoeCompileOptions options = {.struct_size = sizeof options, .target = "cpu"};
  bool is_done = run_passes(layer, "moe-chunk-activations{chunk-size=256}") &&
                 mlirLogicalResultIsSuccess(
                     moe_compile_module(layer, path, &options, print, stderr));
  mlirModuleDestroy(layer);
  return is_done;
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s MODEL ./layer.so\n", argv[0]);
    return 1;
  }
  moe_register_passes();
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  moe_register_dialects(registry);
  MlirContext context = mlirContextCreateWithRegistry(registry, false);
  bool is_done = compile(context, argv[1], argv[2]);
  mlirContextDestroy(context);
  mlirDialectRegistryDestroy(registry);
  if (!is_done)
    return 1;

  void *handle = dlopen(argv[2], RTLD_NOW);
  if (!handle) {
    fprintf(stderr, "error: %s\n", dlerror());
    return 1;
  }
  MoeGetLibraryFn get_library =
      (MoeGetLibraryFn)dlsym(handle, MOE_GET_LIBRARY_SYMBOL);
  puts(get_library()->manifest());
  return 0;
}
