//===- MockNccl.cpp - NCCL and a device, made of MPI and host memory ------===//
//
// An ncclComm_t is an MPI_Comm. It sums only i32, and fails on any other type.
//
//===----------------------------------------------------------------------===//

#include "../../../lib/Runtime/Embedded/Device.h"
#include "moe/Runtime/Generated.h"
#include "moe/Runtime/Nccl.h"

#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <cassert>
#include <cstring>
#include <vector>

using namespace moe;
using namespace moe::nccl;
using cuda::CUstream;

static MoeStatus status;
static char stream;

MoeStatus library::createDevice(const MoeContextOptions &, const MoeVariant *,
                                Device *&device) {
  device = reinterpret_cast<Device *>(&stream);
  return MOE_SUCCESS;
}
void library::destroyDevice(Device *) {}
MoeStatus library::runOnDevice(Device &, const Call &call) {
  status = MOE_SUCCESS;
  moeVariants[0].forward(call.numTokens, call.buffers);
  return status;
}
MoeStatus &library::getCallStatus() { return status; }
void *library::getCurrentStream() { return &stream; }
void moeCopy(void *target, const void *source, int64_t bytes) {
  std::memcpy(target, source, bytes);
}

static thread_local int groupDepth;
static std::vector<MPI_Request> requests;

static MPI_Request *queue(CUstream given) {
  assert(groupDepth == 1 && static_cast<void *>(given) == &stream);
  return &requests.emplace_back();
}

static ncclResult_t wrap(int code) { return static_cast<ncclResult_t>(code); }
static MPI_Comm get(ncclComm_t comm) {
  return reinterpret_cast<MPI_Comm>(comm);
}

extern "C" {
const char *ncclGetErrorString(ncclResult_t) { return "mock failure"; }
const char *ncclGetLastError(ncclComm_t) { return ""; }
void ncclGetUniqueId() {}
void ncclCommInitRank() {}
void ncclCommDestroy() {}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size) {
  return wrap(MPI_Comm_size(get(comm), size));
}
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
  return wrap(MPI_Comm_rank(get(comm), rank));
}
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t *error) {
  return *error = ncclSuccess;
}
ncclResult_t ncclGroupStart() {
  ++groupDepth;
  return ncclSuccess;
}
ncclResult_t ncclGroupEnd() {
  if (!requests.empty())
    MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
  requests.clear();
  --groupDepth;
  return ncclSuccess;
}
ncclResult_t ncclSend(const void *source, size_t count, ncclDataType_t,
                      int peer, ncclComm_t comm, CUstream on) {
  return wrap(
      MPI_Isend(source, count, MPI_BYTE, peer, 0, get(comm), queue(on)));
}
ncclResult_t ncclRecv(void *target, size_t count, ncclDataType_t, int peer,
                      ncclComm_t comm, CUstream on) {
  return wrap(
      MPI_Irecv(target, count, MPI_BYTE, peer, 0, get(comm), queue(on)));
}
ncclResult_t ncclAllGather(const void *source, void *target, size_t count,
                           ncclDataType_t, ncclComm_t comm, CUstream on) {
  assert(source == static_cast<char *>(target) + moeGetRank() * count);
  return wrap(MPI_Iallgather(MPI_IN_PLACE, count, MPI_BYTE, target, count,
                             MPI_BYTE, get(comm), queue(on)));
}
ncclResult_t ncclAllReduce(const void *source, void *target, size_t count,
                           ncclDataType_t type, ncclRedOp_t, ncclComm_t comm,
                           CUstream on) {
  if (type != ncclInt32)
    return wrap(4);
  return wrap(MPI_Iallreduce(source == target ? MPI_IN_PLACE : source, target,
                             count, MPI_INT, MPI_SUM, get(comm), queue(on)));
}
ncclResult_t ncclReduceScatter(const void *source, void *target, size_t count,
                               ncclDataType_t, ncclRedOp_t, ncclComm_t comm,
                               CUstream on) {
  return wrap(MPI_Ireduce_scatter_block(source, target, count, MPI_INT, MPI_SUM,
                                        get(comm), queue(on)));
}
ncclResult_t ncclReduce(const void *source, void *target, size_t count,
                        ncclDataType_t, ncclRedOp_t, int root, ncclComm_t comm,
                        CUstream on) {
  return wrap(MPI_Ireduce(source, target, count, MPI_INT, MPI_SUM, root,
                          get(comm), queue(on)));
}
}
