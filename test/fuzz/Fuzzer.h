//===- Fuzzer.h - What the fuzzers share ------------------------*- C++ -*-===//

#ifndef MOE_TEST_FUZZ_FUZZER_H
#define MOE_TEST_FUZZ_FUZZER_H

#include "llvm/ADT/StringRef.h"
#include "llvm/ADT/Twine.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/ErrorHandling.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>

/// Each fuzzer defines this.
void fuzz(llvm::StringRef bytes);

// libFuzzer names it, and each fuzzer is one source file.
// NOLINTNEXTLINE(misc-definitions-in-headers,readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fuzz({reinterpret_cast<const char *>(data), size});
  return 0;
}

inline void require(bool condition, const llvm::Twine &claim) {
  if (!condition)
    llvm::report_fatal_error("it is not true that " + claim);
}

/// Returns the path of a file in memory that holds `bytes` until the next call.
inline std::string asFile(llvm::StringRef bytes) {
  static int file = memfd_create("input", 0);
  auto size = static_cast<ssize_t>(bytes.size());
  require(ftruncate(file, size) == 0 &&
              pwrite(file, bytes.data(), bytes.size(), 0) == size,
          "the input is written");
  return "/proc/self/fd/" + std::to_string(file);
}

inline void checkRefusal(llvm::Error error, llvm::StringRef path) {
  std::string message = llvm::toString(std::move(error));
  require(llvm::StringRef(message).contains(path),
          "this names the file: " + message);
}

#endif // MOE_TEST_FUZZ_FUZZER_H
