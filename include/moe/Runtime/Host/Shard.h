//===- Shard.h - One rank's part of a weight --------------------*- C++ -*-===//

#ifndef MOE_RUNTIME_HOST_SHARD_H
#define MOE_RUNTIME_HOST_SHARD_H

#include "moe/Runtime/Host/Manifest.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace mlir::moe {

/// For each expert, its ep_index * experts a rank + its slot on that rank.
using Placement = std::vector<int32_t>;

/// Returns `given` once it is checked, or if it is empty the experts in order.
/// The result is empty for a layer that places no experts.
llvm::Expected<Placement> getPlacement(const Manifest &manifest,
                                       llvm::ArrayRef<int32_t> given);

/// Says which shard to take.
struct ShardOwner {
  MoeMesh mesh;
  int32_t rank;
  llvm::ArrayRef<int32_t> placement;
};

/// Returns the runs of what `owner` holds of `weight`, given those of the whole
/// weight. Of these, only a shard's elements are read, into `storage`.
std::vector<TensorView> getOwnPart(const TensorSpec &weight,
                                   llvm::ArrayRef<TensorView> runs,
                                   const ShardOwner &owner,
                                   std::string &storage);

} // namespace mlir::moe

#endif // MOE_RUNTIME_HOST_SHARD_H
