//===- Host.h - Generated host code, joined with the runtime ----*- C++ -*-===//

#ifndef MOE_LIB_TARGET_HOST_H
#define MOE_LIB_TARGET_HOST_H

#include "LayerTraits.h"
#include "Variant.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Target/Compiler.h"

#include <string>

namespace mlir::moe {

/// Joins lowered `variants` into the LLVM IR, object or library that `options`
/// ask for. It takes in `backward`, the bitcode of their backward pass, if any.
FailureOr<std::string> emitHostCode(ArrayRef<Variant> variants,
                                    const LayerSignature &signature,
                                    const LayerTraits &traits,
                                    const CompileOptions &options,
                                    StringRef backward);

/// Follows a library's prefix in the names of its backward pass.
constexpr StringLiteral kBackwardSuffix = "_backward";

} // namespace mlir::moe

#endif // MOE_LIB_TARGET_HOST_H
