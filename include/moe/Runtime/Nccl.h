//===- Nccl.h - NCCL, loaded at run time ------------------------*- C++ -*-===//
//
// The part of NCCL's interface that we call, under the names that nccl.h gives
// it. Emitted libraries use this file, so it needs the C library alone.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_RUNTIME_NCCL_H
#define MOE_RUNTIME_NCCL_H

#include "moe/Runtime/CudaDriver.h"
#include "moe/Runtime/Symbols.h"

#include <stddef.h>

// NOLINTBEGIN(readability-identifier-naming)
namespace moe::nccl {

using ncclComm_t = struct ncclComm *;

struct ncclUniqueId {
  char internal[128];
};

enum ncclResult_t : int { ncclSuccess = 0, ncclInProgress = 7 };
enum ncclRedOp_t : int { ncclSum = 0 };

enum ncclDataType_t : int {
  ncclInt8 = 0,
  ncclInt32 = 2,
  ncclInt64 = 4,
  ncclFloat16 = 6,
  ncclFloat32 = 7,
  ncclBfloat16 = 9,
};

/// X(result, name, parameters...) for each function. NCCL 2.13 has them all.
#define MOE_NCCL_FUNCTIONS(X)                                                  \
  X(const char *, ncclGetErrorString, ncclResult_t result)                     \
  X(const char *, ncclGetLastError, ncclComm_t comm)                           \
  X(ncclResult_t, ncclGetUniqueId, ncclUniqueId *id)                           \
  X(ncclResult_t, ncclCommInitRank, ncclComm_t *comm, int size,                \
    ncclUniqueId id, int rank)                                                 \
  X(ncclResult_t, ncclCommDestroy, ncclComm_t comm)                            \
  X(ncclResult_t, ncclCommCount, ncclComm_t comm, int *size)                   \
  X(ncclResult_t, ncclCommUserRank, ncclComm_t comm, int *rank)                \
  X(ncclResult_t, ncclCommGetAsyncError, ncclComm_t comm, ncclResult_t *error) \
  X(ncclResult_t, ncclGroupStart, void)                                        \
  X(ncclResult_t, ncclGroupEnd, void)                                          \
  X(ncclResult_t, ncclSend, const void *source, size_t count,                  \
    ncclDataType_t type, int peer, ncclComm_t comm, cuda::CUstream stream)     \
  X(ncclResult_t, ncclRecv, void *target, size_t count, ncclDataType_t type,   \
    int peer, ncclComm_t comm, cuda::CUstream stream)                          \
  X(ncclResult_t, ncclAllGather, const void *source, void *target,             \
    size_t sourceCount, ncclDataType_t type, ncclComm_t comm,                  \
    cuda::CUstream stream)                                                     \
  X(ncclResult_t, ncclAllReduce, const void *source, void *target,             \
    size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,        \
    cuda::CUstream stream)                                                     \
  X(ncclResult_t, ncclReduceScatter, const void *source, void *target,         \
    size_t targetCount, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,  \
    cuda::CUstream stream)                                                     \
  X(ncclResult_t, ncclReduce, const void *source, void *target, size_t count,  \
    ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm,            \
    cuda::CUstream stream)

struct Nccl {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define MOE_DECLARE(result, name, ...) result (*name)(__VA_ARGS__) = nullptr;
  MOE_NCCL_FUNCTIONS(MOE_DECLARE)
#undef MOE_DECLARE

  /// Returns null, or the reason why it cannot.
  [[nodiscard]] const char *load() {
    Symbols symbols;
    if (const char *reason = symbols.open("libnccl.so.2", "ncclCommInitRank"))
      return reason;
#define MOE_LOAD(result, name, ...)                                            \
  if (!symbols.find(name, #name))                                              \
    return "it is too old to have " #name;
    MOE_NCCL_FUNCTIONS(MOE_LOAD)
#undef MOE_LOAD
    return nullptr;
  }

  /// NCCL's last warning, which says more than its codes do.
  const char *describe(ncclResult_t result) const {
    const char *text = ncclGetLastError(nullptr);
    return text && *text ? text : ncclGetErrorString(result);
  }
};

} // namespace moe::nccl
// NOLINTEND(readability-identifier-naming)

#endif // MOE_RUNTIME_NCCL_H
