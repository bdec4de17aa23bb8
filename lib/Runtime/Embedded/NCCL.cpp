//===- NCCL.cpp - The GPU's collectives, over NCCL ------------------------===//

#include "moe/Runtime/Nccl.h"
#include "NcclGroups.h"
#include "Ranks.h"

#include <stdlib.h>

using namespace moe;
using namespace moe::library;
using namespace moe::nccl;

struct moe::library::Transport : Nccl {
  GroupDepth groups;
};

static const char *getName(MoeAxis axis) {
  return axis == MoeAxis::TP ? "tp" : "ep";
}

/// Returns the communicator of just these ranks, or null if there is none.
static ncclComm_t getCommunicator(const Rank &rank, const Group &group) {
  const MoeForwardArgs &args = *rank.args;
  if (group.size == countRanks(moeMesh))
    return static_cast<ncclComm_t>(args.communicator);
  return static_cast<ncclComm_t>(
      group.axis == MoeAxis::TP ? args.tp_communicator : args.ep_communicator);
}

static MoeStatus check(const Nccl &nccl, ncclResult_t result,
                       const char *subject) {
  if (result == ncclSuccess)
    return MOE_SUCCESS;
  return fail(MOE_COLLECTIVE_ERROR, "%s failed: %s (NCCL error %d)", subject,
              nccl.describe(result), result);
}

/// A non-blocking communicator queues its work on a thread of its own.
static ncclResult_t waitUntilQueued(const Nccl &nccl, ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  while (state == ncclInProgress) {
    if (ncclResult_t result = nccl.ncclCommGetAsyncError(comm, &state))
      return result;
  }
  return state;
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

MoeStatus library::createTransport(const MoeContextOptions &options,
                                   Transport *&transport) {
  if (options.use_messenger)
    return fail(MOE_INVALID_ARGUMENT,
                "use_messenger is set, but the GPU's collectives need NCCL");
  transport = static_cast<Transport *>(calloc(1, sizeof(Transport)));
  if (!transport)
    return fail(MOE_OUT_OF_RESOURCES, "out of host memory");
  if (const char *reason = transport->load())
    return fail(MOE_COLLECTIVE_ERROR, "cannot load NCCL: %s", reason);
  transport->groups.locate(*transport);
  return MOE_SUCCESS;
}

static MoeStatus query(const Nccl &nccl, ncclComm_t comm, int &size,
                       int &rank) {
  MOE_RETURN_IF_FAILED(
      check(nccl, waitUntilQueued(nccl, comm), "an earlier collective"));
  MOE_RETURN_IF_FAILED(
      check(nccl, nccl.ncclCommCount(comm, &size), "ncclCommCount"));
  return check(nccl, nccl.ncclCommUserRank(comm, &rank), "ncclCommUserRank");
}

static MoeStatus checkAxis(const Rank &rank, MoeAxis axis) {
  Group group = Group::get(moeMesh, axis, rank.index);
  ncclComm_t comm = getCommunicator(rank, group);
  if (!comm || group.size == 1 || group.size == countRanks(moeMesh))
    return MOE_SUCCESS;
  int size = 0;
  int self = 0;
  MOE_RETURN_IF_FAILED(query(*rank.transport, comm, size, self));
  if (size == group.size && self == group.self)
    return MOE_SUCCESS;
  return fail(MOE_INVALID_ARGUMENT,
              "%s_communicator is rank %d of %d, but must be rank %d of %d",
              getName(axis), self, size, group.self, group.size);
}

MoeStatus library::joinCommunicator(Rank &rank) {
  if (rank.transport->groups.isInGroup())
    return fail(MOE_INVALID_ARGUMENT,
                "the call is between ncclGroupStart and ncclGroupEnd, where "
                "its kernels would run before their collectives");
  auto *comm = static_cast<ncclComm_t>(rank.args->communicator);
  int size = 0;
  MOE_RETURN_IF_FAILED(query(*rank.transport, comm, size, rank.index));
  MOE_RETURN_IF_FAILED(checkRankCount(size));
  MOE_RETURN_IF_FAILED(checkAxis(rank, MoeAxis::TP));
  return checkAxis(rank, MoeAxis::EP);
}

MoeStatus library::runWithTransport(Device &device, const Call &call) {
  return runOnDevice(device, call);
}

void library::copyOnDevice(void *target, const void *source, int64_t bytes) {
  moeCopy(target, source, bytes);
}

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

namespace {
struct Queue {
  const Nccl &nccl;
  ncclComm_t comm;
  cuda::CUstream stream;
};
} // namespace

/// Queues what `body` asks of NCCL, as one group, among the ranks of `group`.
template <typename Body>
static void enqueue(const char *name, const Group &group, Body body) {
  MoeStatus &status = getCallStatus();
  if (status != MOE_SUCCESS)
    return;
  const Nccl &nccl = *getRank().transport;
  ncclComm_t comm = getCommunicator(getRank(), group);
  if (!comm) {
    status = fail(MOE_COLLECTIVE_ERROR,
                  "%s_communicator is null, but %s over %s needs it",
                  getName(group.axis), name, getName(group.axis));
    return;
  }
  ncclResult_t result = nccl.ncclGroupStart();
  if (result == ncclSuccess) {
    result = body(
        Queue{nccl, comm, static_cast<cuda::CUstream>(getCurrentStream())});
    // The group is the thread's, so it must end even after a failure.
    ncclResult_t ended = nccl.ncclGroupEnd();
    if (result == ncclSuccess)
      result = ended == ncclInProgress ? waitUntilQueued(nccl, comm) : ended;
  }
  status = check(nccl, result, name);
}

/// Sends and receives need no communicator of the group's own.
static void exchange(const char *name, const Group &group,
                     const Transfer *transfers) {
  Group all = Group::get(moeMesh, MoeAxis::All, getRank().index);
  enqueue(name, all, [&](Queue queue) {
    ncclResult_t result = ncclSuccess;
    for (int32_t i = 0; i < group.size && !result; ++i) {
      const Transfer &transfer = transfers[i];
      if (i == group.self)
        continue;
      if (transfer.sourceBytes > 0)
        result =
            queue.nccl.ncclSend(transfer.source, transfer.sourceBytes, ncclInt8,
                                group.getRank(i), queue.comm, queue.stream);
      if (transfer.targetBytes > 0 && !result)
        result =
            queue.nccl.ncclRecv(transfer.target, transfer.targetBytes, ncclInt8,
                                group.getRank(i), queue.comm, queue.stream);
    }
    return result;
  });
}

void library::allToAll(const Group &group, const Transfer *transfers) {
  exchange("the all-to-all", group, transfers);
}

void library::allGather(const Group &group, const Transfer *transfers) {
  int64_t bytes = transfers[0].targetBytes;
  bool isRegular = bytes > 0 && group.size == countRanks(moeMesh);
  for (int32_t i = 1; i < group.size; ++i)
    isRegular &= transfers[i].targetBytes == bytes;
  if (!isRegular) {
    exchange("the all-gather", group, transfers);
    return;
  }
  enqueue("the all-gather", group, [&](Queue queue) {
    return queue.nccl.ncclAllGather(transfers[group.self].target,
                                    transfers[0].target, bytes, ncclInt8,
                                    queue.comm, queue.stream);
  });
}

static ncclDataType_t getType(MoeElement element) {
  switch (element) {
  case MoeElement::BF16:
    return ncclBfloat16;
  case MoeElement::F16:
    return ncclFloat16;
  case MoeElement::F32:
    return ncclFloat32;
  case MoeElement::I32:
    return ncclInt32;
  case MoeElement::I64:
    return ncclInt64;
  }
  __builtin_unreachable();
}

void library::allReduce(const Group &group, MoeElement element, void *target,
                        const void *source, int64_t count) {
  if (count == 0)
    return;
  enqueue("the all-reduce", group, [&](Queue queue) {
    return queue.nccl.ncclAllReduce(source, target, count, getType(element),
                                    ncclSum, queue.comm, queue.stream);
  });
}

void library::reduceScatter(const Group &group, const Scatter &scatter) {
  const int64_t *starts = scatter.starts;
  if (starts[group.size] == 0)
    return;
  bool isRegular = true;
  for (int32_t i = 1; i < group.size; ++i)
    isRegular &= starts[i + 1] - starts[i] == starts[1];
  ncclDataType_t type = getType(scatter.element);
  enqueue("the reduce-scatter", group, [&](Queue queue) {
    if (isRegular)
      return queue.nccl.ncclReduceScatter(scatter.source, scatter.target,
                                          starts[1], type, ncclSum, queue.comm,
                                          queue.stream);
    ncclResult_t result = ncclSuccess;
    for (int32_t root = 0; root < group.size && !result; ++root) {
      const char *share = static_cast<const char *>(scatter.source) +
                          starts[root] * getSize(scatter.element);
      // Only the root writes, but NCCL may register any rank's target.
      void *target =
          root == group.self ? scatter.target : const_cast<char *>(share);
      if (int64_t count = starts[root + 1] - starts[root])
        result = queue.nccl.ncclReduce(share, target, count, type, ncclSum,
                                       root, queue.comm, queue.stream);
    }
    return result;
  });
}
