//===- Passes.h - From a layer to a library's interface -*- C++
//-*-===//

#ifndef MOE_ABI_PASSES_H
#define MOE_ABI_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::moe {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "moe/ABI/Passes.h.inc"

} // namespace mlir::moe

#endif // MOE_ABI_PASSES_H
