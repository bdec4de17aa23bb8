//===- Scratch.h - Files for tools that read no memory ----------*- C++ -*-===//

#ifndef MOE_SUPPORT_SCRATCH_H
#define MOE_SUPPORT_SCRATCH_H

#include "moe/Support/Files.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"

#include <string>

namespace mlir::moe {

inline llvm::Expected<std::string> readFile(llvm::StringRef path) {
  llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> file = mapFile(path);
  if (!file)
    return file.takeError();
  return (*file)->getBuffer().str();
}

/// Returns `body(folder)`, for a temporary folder that is then removed.
template <typename Body>
auto withScratchFolder(Body body) -> decltype(body(llvm::StringRef())) {
  llvm::SmallString<128> folder;
  std::error_code error =
      llvm::sys::fs::createUniqueDirectory("moe-compile", folder);
  // TMPDIR may be stale, or hold a `%`, which LLVM and lld would replace.
  if (error)
    error = llvm::sys::fs::createUniqueDirectory("/tmp/moe-compile", folder);
  if (error)
    return makeFileError(folder, "cannot create: {0}", error.message());
  llvm::scope_exit remove(
      [&] { (void)llvm::sys::fs::remove_directories(folder); });
  return body(folder);
}

} // namespace mlir::moe

#endif // MOE_SUPPORT_SCRATCH_H
