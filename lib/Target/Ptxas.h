//===- Ptxas.h - Finds and runs NVIDIA's assembler --------------*- C++ -*-===//

#ifndef MOE_LIB_TARGET_PTXAS_H
#define MOE_LIB_TARGET_PTXAS_H

#include "mlir/IR/Location.h"
#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>

namespace mlir::moe {

/// Returns the path of ptxas, or none if PTX is to be embedded.
llvm::Expected<std::optional<std::string>> findPtxas(StringRef option);

struct Ptxas {
  /// Makes one cubin of several modules of PTX, and warns of slow code.
  FailureOr<std::string> assemble(Location loc,
                                  ArrayRef<std::string> modules) const;

  StringRef path;
  StringRef processor;
  /// Whether to remark on the whole report.
  bool verbose;
};

} // namespace mlir::moe

#endif // MOE_LIB_TARGET_PTXAS_H
