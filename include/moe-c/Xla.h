/*===- Xla.h - Emitted libraries as XLA's custom calls ------------*- C -*-===*\
|*                                                                            *|
|* A call's operands are the layer's inputs and then its weights. Its results *|
|* are the outputs, and then the workspace as u8. Its attributes are the      *|
|* string `library` and the i32 `num_threads`, as in MoeContextOptions.       *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef MOE_C_XLA_H
#define MOE_C_XLA_H

#include "moe-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming): these are XLA's. */
struct XLA_FFI_CallFrame;
struct XLA_FFI_Error;
/* NOLINTEND(readability-identifier-naming) */

/** The name to register the handlers under. */
#define MOE_XLA_TARGET "moe_forward"

#pragma GCC visibility push(default)

/**
 * Makes `library` the one that calls mean by `name`, for as long as the process
 * lasts. It must stay loaded. Returns null, or else why it is refused, in text
 * that lasts until this thread calls this again.
 */
const char *moe_xla_add_library(const char *name, const MoeLibrary *library);

/** The handler for the platform "Host". */
struct XLA_FFI_Error *moe_xla_execute_cpu(struct XLA_FFI_CallFrame *frame);

/** The handlers for "CUDA". The first loads the kernels, ahead of a capture. */
struct XLA_FFI_Error *moe_xla_initialize_cuda(struct XLA_FFI_CallFrame *frame);
struct XLA_FFI_Error *moe_xla_execute_cuda(struct XLA_FFI_CallFrame *frame);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif /* MOE_C_XLA_H */
