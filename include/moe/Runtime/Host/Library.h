//===- Library.h - An emitted library, loaded -------------------*- C++ -*-===//

#ifndef MOE_RUNTIME_HOST_LIBRARY_H
#define MOE_RUNTIME_HOST_LIBRARY_H

#include "moe-c/Runtime.h"
#include "moe/Runtime/Host/Manifest.h"
#include "llvm/Support/Error.h"

#include <string>

namespace mlir::moe {

/// The error of a call that no graph can hold, since it waits for the device.
class NotCapturableError
    : public llvm::ErrorInfo<NotCapturableError, llvm::StringError> {
public:
  using ErrorInfo::ErrorInfo;
  // NOLINTNEXTLINE(readability-identifier-naming): ErrorInfo looks for it.
  static inline char ID = 0;
};

/// It stays loaded until the process ends.
struct Library {
  static llvm::Expected<Library> open(llvm::StringRef path);

  /// Takes one that is loaded already. `path` names it in errors.
  static llvm::Expected<Library> get(const MoeLibrary *api,
                                     llvm::StringRef path);

  /// Refuses a file that is no shared library, or is cut short. dlopen maps a
  /// file without checking its length, and then dies of SIGBUS.
  static llvm::Error checkIsWhole(llvm::StringRef path);

  /// Turns the status of a call to `api` into the library's message.
  llvm::Error check(MoeStatus status) const;

  std::string path;
  const MoeLibrary *api = nullptr;
  Manifest manifest;
};

} // namespace mlir::moe

#endif // MOE_RUNTIME_HOST_LIBRARY_H
