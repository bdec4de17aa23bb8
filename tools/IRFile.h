//===- IRFile.h - Reading a file of IR --------------------------*- C++ -*-===//

#ifndef MOE_TOOLS_IRFILE_H
#define MOE_TOOLS_IRFILE_H

#include "mlir/Bytecode/BytecodeReader.h"
#include "moe/Support/Files.h"
#include "moe/Support/Limits.h"

#include <memory>
#include <string>

namespace mlir::moe {

/// Returns bytecode or text, as MLIR's parser needs it. Each part between two
/// `splitMarker`s is parsed by itself, and so checked by itself.
inline llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
readIRFile(StringRef path, StringRef splitMarker = "") {
  llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> file = mapFile(path);
  if (!file)
    return file;
  StringRef bytes = (*file)->getBuffer();
  StringRef name = (*file)->getBufferIdentifier();
  if (isBytecode(**file))
    return llvm::MemoryBuffer::getMemBufferCopy(bytes, name);
  llvm::Expected<std::string> text = decodeText(bytes, name);
  if (!text)
    return text.takeError();
  for (StringRef rest = *text; !rest.empty();) {
    size_t end = splitMarker.empty() ? rest.size() : rest.find(splitMarker);
    if (llvm::Error error = checkNesting(rest.take_front(end), name))
      return error;
    rest = rest.substr(end).substr(splitMarker.size());
  }
  return llvm::MemoryBuffer::getMemBufferCopy(*text, name);
}

} // namespace mlir::moe

#endif // MOE_TOOLS_IRFILE_H
