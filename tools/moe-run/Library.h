//===- Library.h - An emitted library, loaded -------------------*- C++ -*-===//

#ifndef MOE_TOOLS_MOE_RUN_LIBRARY_H
#define MOE_TOOLS_MOE_RUN_LIBRARY_H

#include "moe-c/Runtime.h"
#include "moe/Runtime/Host/Manifest.h"
#include "llvm/Support/Error.h"

#include <string>

namespace mlir::moe {

/// It stays loaded until the process ends.
struct Library {
  static llvm::Expected<Library> open(llvm::StringRef path);

  /// Turns the status of a call to `api` into the library's message.
  llvm::Error check(MoeStatus status) const;

  std::string path;
  const MoeLibrary *api = nullptr;
  Manifest manifest;
};

} // namespace mlir::moe

#endif // MOE_TOOLS_MOE_RUN_LIBRARY_H
