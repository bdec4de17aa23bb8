//===- Moe.h - The moe dialect ----------------------------------*- C++ -*-===//

#ifndef MOE_DIALECT_MOE_IR_MOE_H
#define MOE_DIALECT_MOE_IR_MOE_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "moe/Dialect/Moe/IR/Distribution.h"
#include "moe/Dialect/Moe/IR/Encodings.h"
#include "moe/Dialect/Moe/IR/Rows.h"
#include "moe/Support/Limits.h"

namespace mlir::moe {

/// Returns true for `tensor<?xN>` with a static, positive N.
bool isRowsType(Type type);

/// Returns true for a tensor of `rank` static, positive sizes.
bool isWeightsType(Type type, int64_t rank);

/// Returns the size of a shaped value's last dimension.
inline int64_t getWidth(Value value) {
  return cast<ShapedType>(value.getType()).getShape().back();
}

/// Checks that `body` maps `numArguments` f32 values to one f32, by scalar
/// `arith` and `math` ops.
LogicalResult verifyScalarBody(Region &body, unsigned numArguments);

/// Marks an op whose region is such a body.
template <typename OpT>
struct HasScalarBody : OpTrait::TraitBase<OpT, HasScalarBody> {};

/// Checks that the first and last of `op`'s segments have one operand each. The
/// generic form can leave one out, and the generated verifier does not notice.
LogicalResult verifyRequiredOperands(Operation *op, size_t first,
                                     size_t last = 0);

} // namespace mlir::moe

#include "moe/Dialect/Moe/IR/MoeDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "moe/Dialect/Moe/IR/MoeAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "moe/Dialect/Moe/IR/MoeTypes.h.inc"

#include "moe/Dialect/Moe/IR/MoeInterfaces.h.inc"

#define GET_OP_CLASSES
#include "moe/Dialect/Moe/IR/MoeOps.h.inc"

#endif // MOE_DIALECT_MOE_IR_MOE_H
