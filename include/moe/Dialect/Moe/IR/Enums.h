//===- Enums.h - The enums of the moe dialect -------------------*- C++ -*-===//
//
// Code that links no MLIR, such as the reader of configs, can use their values.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_DIALECT_MOE_IR_ENUMS_H
#define MOE_DIALECT_MOE_IR_ENUMS_H

#include "mlir/IR/BuiltinAttributes.h"

#include "moe/Dialect/Moe/IR/MoeEnums.h.inc"

#endif // MOE_DIALECT_MOE_IR_ENUMS_H
