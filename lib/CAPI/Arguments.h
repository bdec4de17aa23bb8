//===- Arguments.h - What the C functions take ------------------*- C++ -*-===//

#ifndef MOE_LIB_CAPI_ARGUMENTS_H
#define MOE_LIB_CAPI_ARGUMENTS_H

#include "mlir-c/Support.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <algorithm>
#include <cstring>
#include <string>

namespace mlir::moe {

/// The caller's receiver of diagnostics.
struct Reporter {
  void operator()(llvm::StringRef text) const {
    if (callback && !text.empty())
      callback({text.data(), text.size()}, userData);
  }
  void operator()(llvm::Error error) const {
    (*this)("error: " + toString(std::move(error)) + "\n");
  }

  MlirStringCallback callback;
  void *userData;
};

/// Copies a struct of any version. What an older one lacks is zero; what a
/// newer one adds must be.
template <typename Options>
llvm::Expected<Options> readOptions(const Options *given) {
  constexpr size_t kMaxSize = 4096;
  Options options = {};
  if (!given)
    return options;
  size_t size = given->struct_size;
  if (size == 0 || size > kMaxSize || size % alignof(Options) != 0)
    return llvm::createStringError(
        "struct_size is %zu, but the size of the options is %zu", size,
        sizeof(Options));
  llvm::StringRef bytes(reinterpret_cast<const char *>(given), size);
  if (size_t offset = bytes.find_first_not_of('\0', sizeof(Options));
      offset != llvm::StringRef::npos)
    return llvm::createStringError("the options set a field at byte %zu, but "
                                   "this library knows only the first %zu",
                                   offset, sizeof(Options));
  std::memcpy(&options, given, std::min(size, sizeof(Options)));
  return options;
}

} // namespace mlir::moe

#endif // MOE_LIB_CAPI_ARGUMENTS_H
