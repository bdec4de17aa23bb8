//===- Ptxas.h - Runs NVIDIA's assembler ------------------------*- C++ -*-===//

#ifndef MOE_LIB_TARGET_PTXAS_H
#define MOE_LIB_TARGET_PTXAS_H

#include "mlir/IR/Location.h"
#include "mlir/Support/LLVM.h"
#include "moe/Support/Toolkit.h"

#include <string>

namespace mlir::moe {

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
