//===- Identity.h - What tells a model from another -------------*- C++ -*-===//

#ifndef MOE_LIB_MODEL_IDENTITY_H
#define MOE_LIB_MODEL_IDENTITY_H

#include "moe/Model/LayerSpec.h"

namespace mlir::moe {

struct Family;

/// Gives one without traits. `block` begins the names of the layer's tensors.
Identity identifyFamily(const Family &family, StringRef block);

/// Returns the value of a projection's trait.
std::string describeStorage(const Projection &projection);

} // namespace mlir::moe

#endif // MOE_LIB_MODEL_IDENTITY_H
