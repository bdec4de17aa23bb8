/*===- Compiler.h - Importing and compiling layers, from C --------*- C -*-===*\
|*                                                                            *|
|* Structs only ever grow at their end. Zero one, set struct_size to its      *|
|* sizeof, and fill in what you need: zero is the default of every field, and *|
|* null options are all defaults. A field means what the tools' flag of that  *|
|* name means.                                                                *|
|*                                                                            *|
|* A function passes its errors and warnings, as lines of text, to `report`   *|
|* before it returns. That may be null. Nothing is printed, and any number of *|
|* threads may call at once.                                                  *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef MOE_C_COMPILER_H
#define MOE_C_COMPILER_H

#include "mlir-c/IR.h"
#include "mlir-c/Support.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct MoeImportOptions {
  size_t struct_size;
  /** Points to the layer's index. By default, the first MoE layer. */
  const int64_t *layer;
  /** "gate" (the default), "logits" or "ids". */
  const char *routing;
  /** "bf16", "f16" or "f32". By default, the checkpoint's. */
  const char *dtype;
  /** Points to true or false. By default, as the family or checkpoint has it.
   */
  const bool *f32_router;
} MoeImportOptions;

/**
 * Builds one MoE layer of `model`, which is a folder or its config.json. The
 * caller owns the module, which is null on failure. It may load dialects into
 * `context`, which no other thread may use meanwhile.
 */
MLIR_CAPI_EXPORTED MlirModule moe_import_model(MlirContext context,
                                               const char *model,
                                               const MoeImportOptions *options,
                                               MlirStringCallback report,
                                               void *user_data);

typedef struct MoeCompileOptions {
  size_t struct_size;
  /** "cpu" (the default), or a GPU such as "sm_90a". */
  const char *target;
  /** "library" (the default), "object", "ptx", "llvm" or "mlir". */
  const char *emit;
  /** Begins the exported names. By default, the output's stem. */
  const char *prefix;
  int64_t tp;
  int64_t ep;
  /** "replicated" (the default), "all-gather" or "all-to-all". */
  const char *dispatch;
  int64_t chunk_size;
  /** In bytes. */
  int64_t workspace_limit;
  int64_t micro_batches;
  /** Any other flags of moe-compile, one to an entry, and then null. */
  const char *const *flags;
  /** The path of moe-compile. By default ../bin, from this library's folder. */
  const char *compiler;
} MoeCompileOptions;

/**
 * Compiles `module`, which it leaves as it is, into the file `output`. A
 * library or an object gets a header beside it. On failure, no file changes.
 *
 * The work is done in a child process, moe-compile. So neither a fatal error in
 * LLVM nor the linker's global state can reach the caller's.
 */
MLIR_CAPI_EXPORTED MlirLogicalResult moe_compile_module(
    MlirModule module, const char *output, const MoeCompileOptions *options,
    MlirStringCallback report, void *user_data);

#ifdef __cplusplus
}
#endif

#endif /* MOE_C_COMPILER_H */
