//===- Files.h - Reading users' files ---------------------------*- C++ -*-===//
//
// Every error here begins with the file's path. Nothing here needs MLIR.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_SUPPORT_FILES_H
#define MOE_SUPPORT_FILES_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

#include <memory>
#include <string>

namespace mlir::moe {

/// Returns the error "<path>: <message>", formatted as by `llvm::formatv`.
template <typename... Ts>
llvm::Error makeFileError(llvm::StringRef path, const char *format,
                          const Ts &...values) {
  return llvm::createStringError(path + ": " +
                                 llvm::formatv(format, values...));
}

/// Follows no link: in the Hugging Face cache, each file is a link to a blob
/// that has other neighbours.
llvm::StringRef getFolder(llvm::StringRef path);

std::string joinPath(llvm::StringRef folder, llvm::StringRef name);

/// Maps a file, so that only the pages that are touched are read. Refuses a
/// Git LFS pointer. "-" is standard input.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
mapFile(llvm::StringRef path);

/// Returns JSON or MLIR as UTF-8 without a byte-order mark, unless it is too
/// long. `origin` names the text in errors.
llvm::Expected<std::string> decodeText(llvm::StringRef bytes,
                                       llvm::StringRef origin);

/// Parses a JSON object as Python writes it: a bare `NaN`, `Infinity` or
/// `-Infinity` becomes a string.
llvm::Expected<llvm::json::Object> parseJsonObject(llvm::StringRef bytes,
                                                   llvm::StringRef origin);

llvm::Expected<llvm::json::Object> readJsonObject(llvm::StringRef path);

/// Prints a JSON value for an error message, cut short if it is long.
std::string abbreviate(const llvm::json::Value &value);

} // namespace mlir::moe

#endif // MOE_SUPPORT_FILES_H
