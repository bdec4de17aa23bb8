//===- Choices.h - Names with several spellings -----------------*- C++ -*-===//

#ifndef MOE_SUPPORT_CHOICES_H
#define MOE_SUPPORT_CHOICES_H

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <string>

namespace mlir::moe {

/// In a checkpoint tensor's name, these stand for an index.
constexpr llvm::StringLiteral kLayerField = "{layer}";
constexpr llvm::StringLiteral kExpertField = "{expert}";

std::string substitute(llvm::StringRef name, llvm::StringRef field,
                       int64_t value);

/// Returns the spellings of `name`, in which `{a|b}` stands for `a` or for `b`.
/// Those with earlier choices come first. There are 1 to 256.
llvm::SmallVector<std::string> expandChoices(llvm::StringRef name);

} // namespace mlir::moe

#endif // MOE_SUPPORT_CHOICES_H
