//===- Assemble.h - The whole outputs, from those of the ranks --*- C++ -*-===//

#ifndef MOE_TOOLS_MOE_RUN_ASSEMBLE_H
#define MOE_TOOLS_MOE_RUN_ASSEMBLE_H

#include "Call.h"

namespace mlir::moe {

/// Every rank calls this with its `own` outputs. Rank 0 gets the layer's, and
/// the others get none. Fails if ranks differ in an output that they share.
llvm::Expected<Call::Outputs>
assembleOutputs(const Library &library, const Ranks &ranks, Call::Outputs own);

} // namespace mlir::moe

#endif // MOE_TOOLS_MOE_RUN_ASSEMBLE_H
