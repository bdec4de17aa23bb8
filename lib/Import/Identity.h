//===- Identity.h - What tells a model from another -------------*- C++ -*-===//

#ifndef MOE_LIB_IMPORT_IDENTITY_H
#define MOE_LIB_IMPORT_IDENTITY_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/SmallVector.h"

#include <string>

namespace mlir::moe {

struct Family;

/// Families share most of their tensors' names, so a checkpoint of another one
/// can fill every weight. These let a loader refuse it.
struct Identity {
  /// `block` begins the names of the layer's tensors.
  static Identity get(const Family &family, StringRef block);

  SmallVector<StringRef> modelTypes;
  /// Spells the parts that other families' blocks have, and this one's cannot.
  std::string foreignTensors;
};

} // namespace mlir::moe

#endif // MOE_LIB_IMPORT_IDENTITY_H
