//===- Caller.h - A function on tensors that calls a library ----*- C++ -*-===//

#ifndef MOE_LIB_CONVERSION_MOETOCALLS_CALLER_H
#define MOE_LIB_CONVERSION_MOETOCALLS_CALLER_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"

namespace mlir::moe {

/// The names that a call goes by. The host's functions may be empty.
struct CallSymbols {
  /// The library's prefix.
  StringRef library;
  /// The host's `void *(void)`.
  StringRef stream;
  /// The host's `void (MoeStatus, const char *)`.
  StringRef onError;
};

/// Adds to `host` a function of `layer`'s type, which calls its library through
/// moe-c/Runtime.h.
func::FuncOp buildCaller(ModuleOp host, func::FuncOp layer,
                         const LayerSignature &signature,
                         const CallSymbols &symbols);

} // namespace mlir::moe

#endif // MOE_LIB_CONVERSION_MOETOCALLS_CALLER_H
