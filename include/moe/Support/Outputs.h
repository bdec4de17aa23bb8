//===- Outputs.h - Writing files whole or not at all ------------*- C++ -*-===//

#ifndef MOE_SUPPORT_OUTPUTS_H
#define MOE_SUPPORT_OUTPUTS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>

namespace mlir::moe {

/// Writes `pieces` to a file, whole or not at all. "-" is standard output.
llvm::Error writeFile(llvm::StringRef path,
                      llvm::ArrayRef<llvm::StringRef> pieces);

struct FileContents {
  llvm::StringRef path;
  llvm::StringRef bytes;
};

/// Writes regular files that belong together: all of them, or none.
llvm::Error writeFiles(llvm::ArrayRef<FileContents> files);

/// Refuses an output that would replace one of `inputs`, under any name.
llvm::Error checkIsNoInput(llvm::StringRef output,
                           llvm::ArrayRef<std::string> inputs);

} // namespace mlir::moe

#endif // MOE_SUPPORT_OUTPUTS_H
