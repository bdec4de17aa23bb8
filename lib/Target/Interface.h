//===- Interface.h - How a library describes itself -------------*- C++ -*-===//

#ifndef MOE_LIB_TARGET_INTERFACE_H
#define MOE_LIB_TARGET_INTERFACE_H

#include "LayerTraits.h"
#include "Variant.h"
#include "moe/Dialect/Moe/Analysis/LayerSignature.h"
#include "moe/Target/Compiler.h"

#include <string>

namespace mlir::moe {

/// Returns the JSON that the library's `manifest` function gives.
std::string printManifest(ArrayRef<Variant> variants,
                          const LayerSignature &signature,
                          const LayerTraits &traits,
                          const CompileOptions &options);

/// Returns the library's header, which includes no other file of ours.
std::string printHeader(const LayerSignature &signature,
                        const CompileOptions &options);

/// Returns the alignment in bytes that a tensor's buffer must have.
int64_t getAlignment(const LayerTensor &tensor, bool isForGPU);

} // namespace mlir::moe

#endif // MOE_LIB_TARGET_INTERFACE_H
