//===- Version.cpp - The version of stored IR -----------------------------===//

#include "Version.h"

#include "moe/Dialect/Moe/IR/Moe.h"

using namespace mlir;
using namespace mlir::moe;

LogicalResult moe::verifyVersion(function_ref<InFlightDiagnostic()> emitError,
                                 uint64_t version) {
  if (version <= MoeDialect::kFormatVersion)
    return success();
  return emitError() << "the file has format version " << version
                     << ", but this compiler reads up to version "
                     << MoeDialect::kFormatVersion << " of the moe dialect";
}

void MoeBytecodeInterface::writeVersion(DialectBytecodeWriter &writer) const {
  writer.writeVarInt(MoeDialect::kFormatVersion);
}

std::unique_ptr<DialectVersion>
MoeBytecodeInterface::readVersion(DialectBytecodeReader &reader) const {
  auto version = std::make_unique<MoeVersion>();
  auto emitError = [&] { return reader.emitError(); };
  if (failed(reader.readVarInt(version->number)) ||
      failed(verifyVersion(emitError, version->number)))
    return nullptr;
  return version;
}
