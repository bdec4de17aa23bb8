//===- Linker.h - From an object to a shared library ------------*- C++ -*-===//

#ifndef MOE_LIB_TARGET_LINKER_H
#define MOE_LIB_TARGET_LINKER_H

#include "mlir/IR/Location.h"
#include "mlir/Support/LLVM.h"
#include "llvm/ADT/StringSet.h"

#include <string>

namespace mlir::moe {

/// Emits an error if `object` needs a symbol besides `allowed` and those that
/// every C program has. Code generation adds calls that the IR does not show.
LogicalResult verifyImports(Location loc, StringRef object,
                            const llvm::StringSet<> &allowed);

/// Links `object` into a library that needs libc.so.6 alone. It takes no file
/// of the host's. Beware that lld resets all of LLVM's command line options.
FailureOr<std::string> linkSharedLibrary(Location loc, StringRef object,
                                         StringRef soname);

} // namespace mlir::moe

#endif // MOE_LIB_TARGET_LINKER_H
