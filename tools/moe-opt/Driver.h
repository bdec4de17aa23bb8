//===- Driver.h - moe-opt, for any set of dialects --------------*- C++ -*-===//

#ifndef MOE_TOOLS_MOE_OPT_DRIVER_H
#define MOE_TOOLS_MOE_OPT_DRIVER_H

#include "mlir/IR/DialectRegistry.h"

namespace mlir::moe {

/// Unlike upstream's driver, this holds its input to the limits on text, and
/// writes an output file whole or not at all. Returns the exit status.
int runOptDriver(int argc, char **argv, DialectRegistry &registry);

} // namespace mlir::moe

#endif // MOE_TOOLS_MOE_OPT_DRIVER_H
