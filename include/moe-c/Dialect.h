/*===- Dialect.h - The moe dialect and its passes, from C ---------*- C -*-===*/

#ifndef MOE_C_DIALECT_H
#define MOE_C_DIALECT_H

#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The dialect alone, which is enough to build and to print its ops. */
MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(Moe, moe);

/** Adds the dialect, and the dialects and interfaces that its passes need. */
MLIR_CAPI_EXPORTED void moe_register_dialects(MlirDialectRegistry registry);

/** Makes the passes and pipelines known by name. It may be called again. */
MLIR_CAPI_EXPORTED void moe_register_passes(void);

#ifdef __cplusplus
}
#endif

#endif /* MOE_C_DIALECT_H */
