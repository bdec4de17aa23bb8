//===- Export.h - What the native module's files share ----------*- C++ -*-===//
//
// The module's interface is private to moe_mlir/native.py, which mirrors it.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_PYTHON_NATIVE_EXPORT_H
#define MOE_PYTHON_NATIVE_EXPORT_H

#include "llvm/Support/Error.h"

#include <string>
#include <utility>

#define EXPORT extern "C" __attribute__((visibility("default")))

/// Returns text that lasts until this thread's next call, by which time ctypes
/// has copied it.
inline const char *keep(std::string text) {
  thread_local std::string kept;
  kept = std::move(text);
  return kept.c_str();
}

/// A function that can fail returns its message, which is empty on success.
inline const char *report(llvm::Error error) {
  return keep(toString(std::move(error)));
}

#endif // MOE_PYTHON_NATIVE_EXPORT_H
