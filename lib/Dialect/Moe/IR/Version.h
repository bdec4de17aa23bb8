//===- Version.h - The version of stored IR ---------------------*- C++ -*-===//

#ifndef MOE_LIB_DIALECT_MOE_IR_VERSION_H
#define MOE_LIB_DIALECT_MOE_IR_VERSION_H

#include "mlir/Bytecode/BytecodeImplementation.h"

namespace mlir::moe {

/// Emits an error for a version that is later than this compiler's.
LogicalResult verifyVersion(function_ref<InFlightDiagnostic()> emitError,
                            uint64_t version);

/// Bytecode lists an op's properties without their names, so a reader must know
/// which version wrote them. Types and attributes are stored as their text.
struct MoeBytecodeInterface : BytecodeDialectInterface {
  explicit MoeBytecodeInterface(Dialect *dialect)
      : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const final;
  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const final;
};

/// What an op's `readProperties` gets from its reader's `getDialectVersion`.
struct MoeVersion : DialectVersion {
  uint64_t number = 0;
};

} // namespace mlir::moe

#endif // MOE_LIB_DIALECT_MOE_IR_VERSION_H
