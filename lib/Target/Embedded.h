//===- Embedded.h - Files that the compiler carries -------------*- C++ -*-===//

#ifndef MOE_LIB_TARGET_EMBEDDED_H
#define MOE_LIB_TARGET_EMBEDDED_H

#include "llvm/ADT/StringRef.h"

namespace mlir::moe {

/// The text of moe-c/Runtime.h.
llvm::StringRef getRuntimeHeader();

/// The parts of lib/Runtime/Embedded.
llvm::StringRef getLibraryBitcode();
llvm::StringRef getCPUBitcode();
llvm::StringRef getCUDACallsBitcode();
llvm::StringRef getCUDADeviceBitcode();
llvm::StringRef getRanksBitcode();
llvm::StringRef getMPIBitcode();
llvm::StringRef getNCCLBitcode();

} // namespace mlir::moe

#endif // MOE_LIB_TARGET_EMBEDDED_H
