/* Calls the C API wrongly, repeatedly and from several threads. */

#include "mlir-c/IR.h"
#include "mlir-c/RegisterEverything.h"
#include "moe-c/Compiler.h"
#include "moe-c/Dialect.h"
#include "llvm-c/Core.h"
#include "llvm-c/Support.h"
#include "llvm-c/TargetMachine.h"

#include <pthread.h>
#include <stdio.h>

static MlirContext context;
static MlirModule layer;

static void print(MlirStringRef text, void *file) {
  fwrite(text.data, 1, text.length, file);
}

static void import(const char *model, const MoeImportOptions *options) {
  MlirModule module = moe_import_model(context, model, options, print, stdout);
  puts(mlirModuleIsNull(module) ? "refused" : "imported");
  if (!mlirModuleIsNull(module))
    mlirModuleDestroy(module);
}

static void compile(MlirModule module, const char *output,
                    const MoeCompileOptions *options) {
  MlirLogicalResult result =
      moe_compile_module(module, output, options, print, stdout);
  puts(mlirLogicalResultIsFailure(result) ? "refused" : "compiled");
}

static void *compile_layer(void *output) {
  compile(layer, output, NULL);
  return NULL;
}

static MlirModule parse(const char *path) {
  return mlirModuleCreateParseFromFile(context,
                                       mlirStringRefCreateFromCString(path));
}

/* Returns the layer that moe-outline-layers has left in a host. */
static MlirModule get_nested(MlirModule host) {
  MlirSymbolTable symbols = mlirSymbolTableCreate(mlirModuleGetOperation(host));
  MlirOperation nested =
      mlirSymbolTableLookup(symbols, mlirStringRefCreateFromCString("layer0"));
  mlirSymbolTableDestroy(symbols);
  return mlirModuleFromOperation(nested);
}

/* The host's own use of LLVM, which depends on a command-line option. */
static void print_assembly(void) {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMTargetMachineRef machine = LLVMCreateTargetMachine(
      LLVMGetTargetFromName("x86-64"), "x86_64-linux", "", "",
      LLVMCodeGenLevelNone, LLVMRelocDefault, LLVMCodeModelDefault);
  LLVMModuleRef module =
      LLVMModuleCreateWithNameInContext("host", LLVMContextCreate());
  LLVMMemoryBufferRef text;
  char *error;
  if (!LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMAssemblyFile,
                                           &error, &text))
    fwrite(LLVMGetBufferStart(text), 1, LLVMGetBufferSize(text), stdout);
}

#define IMPORT(...)                                                            \
  (&(MoeImportOptions){.struct_size = sizeof(MoeImportOptions), __VA_ARGS__})
#define COMPILE(...)                                                           \
  (&(MoeCompileOptions){.struct_size = sizeof(MoeCompileOptions), __VA_ARGS__})

/* Takes a model, a layer, and a layer that is fatal to LLVM with its flags. */
int main(int argc, char **argv) {
  const char *flags[] = {argv[0], "-x86-asm-syntax=intel"};
  LLVMParseCommandLineOptions(2, flags, NULL);
  moe_register_passes();
  moe_register_passes();
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  mlirRegisterAllDialects(registry);
  moe_register_dialects(registry);
  context = mlirContextCreateWithRegistry(registry, true);
  mlirDialectHandleLoadDialect(mlirGetDialectHandle__moe__(), context);

  import(argv[1], NULL);
  import(argv[1], IMPORT(.layer = &(int64_t){0}, .routing = "ids"));
  import(argv[1], IMPORT(.layer = &(int64_t){99}));
  import(argv[1], IMPORT(.routing = "dice"));
  import(argv[1], IMPORT(.dtype = "f64"));
  import("missing", NULL);
  import(NULL, NULL);

  layer = parse(argv[2]);
  compile((MlirModule){NULL}, "no.so", NULL);
  compile(layer, NULL, NULL);
  compile(layer, "no.so", &(MoeCompileOptions){0});
  compile(layer, "no.so", COMPILE(.target = "tpu"));
  compile(layer, "no.so", COMPILE(.prefix = "a; b"));
  compile(layer, "no.so", COMPILE(.chunk_size = -1));
  compile(layer, "no.so", COMPILE(.compiler = "missing"));
  compile(parse(argv[3]), "no.so",
          COMPILE(.target = "sm_90a", .flags = (const char **)argv + 4));

  struct {
    MoeCompileOptions known;
    int64_t unknown;
  } newer = {{.struct_size = sizeof newer, .emit = "mlir"}, 0};
  compile(get_nested(parse("outlined.mlir")), "-newer one.mlir", &newer.known);
  newer.unknown = 1;
  compile(layer, "no.so", &newer.known);
  /* An older caller's struct ends before the target. */
  MoeCompileOptions older = {.struct_size = sizeof(size_t), .target = "tpu"};
  compile(layer, "first/layer.so", &older);

  pthread_t thread;
  pthread_create(&thread, NULL, compile_layer, "second/layer.so");
  compile_layer("third/layer.so");
  pthread_join(thread, NULL);
  print_assembly();
  return 0;
}
