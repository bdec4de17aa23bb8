//===- Toolkit.h - Finds NVIDIA's assembler ---------------------*- C++ -*-===//

#ifndef MOE_SUPPORT_TOOLKIT_H
#define MOE_SUPPORT_TOOLKIT_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>

namespace mlir::moe {

/// Returns the path of ptxas, or none if PTX is to be embedded. `option` is
/// the value of --ptxas.
llvm::Expected<std::optional<std::string>> findPtxas(llvm::StringRef option);

} // namespace mlir::moe

#endif // MOE_SUPPORT_TOOLKIT_H
