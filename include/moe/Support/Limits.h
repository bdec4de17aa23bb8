//===- Limits.h - The largest layers and files that are taken ---*- C++ -*-===//
//
// docs/limits.md states these to users.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_SUPPORT_LIMITS_H
#define MOE_SUPPORT_LIMITS_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>

namespace mlir::moe {

/// A quantised weight's scale spans a multiple of this many columns.
constexpr int64_t kMinBlockColumns = 32;

constexpr int64_t kMaxExperts = 16384;
constexpr int64_t kMaxTopK = 256;
/// Of a hidden or an intermediate size.
constexpr int64_t kMaxWidth = 1 << 20;

/// Refuses JSON or MLIR that is too long.
llvm::Error checkTextSize(llvm::StringRef text, llvm::StringRef origin);
/// Refuses what nests too deeply for their parsers, which recurse without a
/// limit of their own.
llvm::Error checkNesting(llvm::StringRef text, llvm::StringRef origin);

} // namespace mlir::moe

#endif // MOE_SUPPORT_LIMITS_H
