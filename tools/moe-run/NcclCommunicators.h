//===- NcclCommunicators.h - Starts NCCL over MPI ---------------*- C++ -*-===//

#ifndef MOE_TOOLS_MOE_RUN_NCCLCOMMUNICATORS_H
#define MOE_TOOLS_MOE_RUN_NCCLCOMMUNICATORS_H

#include "Device.h"
#include "Ranks.h"
#include "moe/Runtime/Nccl.h"

namespace mlir::moe {

/// The device's context must be current for as long as these live.
class NcclCommunicators {
public:
  NcclCommunicators() = default;
  NcclCommunicators(const NcclCommunicators &) = delete;
  NcclCommunicators &operator=(const NcclCommunicators &) = delete;
  /// Waits for any graph that has captured one of them to be destroyed.
  ~NcclCommunicators();

  /// Every rank calls this, with the PCI address of its GPU.
  llvm::Expected<Communicators> connect(const Ranks &ranks, const MoeMesh &mesh,
                                        llvm::StringRef busId);

private:
  llvm::Expected<void *> connect(const Ranks &ranks, const MoeMesh &mesh,
                                 MoeAxis axis);
  llvm::Error check(::moe::nccl::ncclResult_t result) const;

  ::moe::nccl::Nccl nccl;
  std::vector<::moe::nccl::ncclComm_t> owned;
};

} // namespace mlir::moe

#endif // MOE_TOOLS_MOE_RUN_NCCLCOMMUNICATORS_H
