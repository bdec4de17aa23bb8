//===- Registry.h - The libraries that custom calls can name ----*- C++ -*-===//
//
// XLA keeps programs on disk, so a call names its library and holds no address.
// Nothing is ever removed, since a program or a graph may run at any time.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_LIB_RUNTIME_XLA_REGISTRY_H
#define MOE_LIB_RUNTIME_XLA_REGISTRY_H

#include "moe/Runtime/Host/Library.h"

namespace mlir::moe {

/// Where a call runs.
struct Place {
  bool isCPU;
  int32_t device;
  int32_t numThreads;
};

/// A library, and its context in one place.
struct Instance {
  const Library *library;
  MoeContext *context;
};

llvm::Error addLibrary(llvm::StringRef name, const MoeLibrary *api);

/// Creates the context if this is its first use.
llvm::Expected<Instance> getInstance(llvm::StringRef name, Place place);

} // namespace mlir::moe

#endif // MOE_LIB_RUNTIME_XLA_REGISTRY_H
