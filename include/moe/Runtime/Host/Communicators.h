//===- Communicators.h - Starts NCCL for a sharded layer --------*- C++ -*-===//

#ifndef MOE_RUNTIME_HOST_COMMUNICATORS_H
#define MOE_RUNTIME_HOST_COMMUNICATORS_H

#include "moe/Runtime/Generated.h"
#include "moe/Runtime/Nccl.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <array>
#include <vector>

namespace mlir::moe {

/// What MoeForwardArgs takes of a sharded layer's caller.
struct Communicators {
  void *all = nullptr;
  void *tp = nullptr;
  void *ep = nullptr;
};

/// Each rank makes its ids, gathers all ranks' by the host's own means, and
/// connects. From then on, the device's context must be current in each method.
class NcclCommunicators {
public:
  /// One for each axis. Only those of the groups that a rank leads are set.
  using Ids = std::array<::moe::nccl::ncclUniqueId, 3>;

  NcclCommunicators(const MoeMesh &mesh, int32_t rank)
      : mesh(mesh), rank(rank) {}
  NcclCommunicators(const NcclCommunicators &) = delete;
  NcclCommunicators &operator=(const NcclCommunicators &) = delete;
  /// Waits for any graph that has captured one of them to be destroyed.
  ~NcclCommunicators();

  llvm::Expected<Ids> makeIds();
  /// Takes each rank's ids. The result lives as long as this object.
  llvm::Expected<Communicators> connect(llvm::ArrayRef<Ids> ids);

private:
  llvm::Error check(::moe::nccl::ncclResult_t result) const;

  MoeMesh mesh;
  int32_t rank;
  ::moe::nccl::Nccl nccl;
  std::vector<::moe::nccl::ncclComm_t> owned;
};

} // namespace mlir::moe

#endif // MOE_RUNTIME_HOST_COMMUNICATORS_H
