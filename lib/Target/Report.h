//===- Report.h - What a library does at each token count -------*- C++ -*-===//

#ifndef MOE_LIB_TARGET_REPORT_H
#define MOE_LIB_TARGET_REPORT_H

#include "moe/Dialect/Moe/Analysis/LayerSignature.h"

#include <string>

namespace mlir::moe {

/// Describes a module of scheduled kernel ops whose workspace is planned.
FailureOr<std::string> printReport(ModuleOp module,
                                   const LayerSignature &signature);

} // namespace mlir::moe

#endif // MOE_LIB_TARGET_REPORT_H
