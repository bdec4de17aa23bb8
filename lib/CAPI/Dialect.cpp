//===- Dialect.cpp - The moe dialect and its passes, from C ---------------===//

#include "moe-c/Dialect.h"

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Registration.h"
#include "moe/Dialect/Moe/IR/Moe.h"
#include "moe/Pipelines/Pipelines.h"

MLIR_DEFINE_CAPI_DIALECT_REGISTRATION(Moe, moe, mlir::moe::MoeDialect)

void moe_register_dialects(MlirDialectRegistry registry) {
  if (!mlirDialectRegistryIsNull(registry))
    mlir::moe::registerDialects(*unwrap(registry));
}

void moe_register_passes() { mlir::moe::registerPasses(); }
