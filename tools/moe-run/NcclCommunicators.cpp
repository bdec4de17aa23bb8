//===- NcclCommunicators.cpp - Starts NCCL over MPI -----------------------===//

#include "NcclCommunicators.h"

#include "moe/Runtime/Group.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cstdlib>

using namespace llvm;
using namespace ::moe::nccl;
using namespace mlir::moe;
using ::moe::Group;

/// NCCL refuses two ranks on one GPU, unless it takes them for two hosts. The
/// user's own settings win.
static void allowSharedDevices(const Ranks &ranks, StringRef busId) {
  std::string device = (ranks.getHost() + " " + busId).str();
  if (ranks.findAlike(device).size() == 1)
    return;
  std::string host = formatv("{0}-rank-{1}", ranks.getHost(), ranks.getIndex());
  setenv("NCCL_HOSTID", host.c_str(), /*overwrite=*/0);
}

Error NcclCommunicators::check(ncclResult_t result) const {
  if (result == ncclSuccess)
    return Error::success();
  return createStringError(formatv("cannot start NCCL: {0} (NCCL error {1})",
                                   nccl.describe(result),
                                   to_underlying(result)));
}

Expected<void *> NcclCommunicators::connect(const Ranks &ranks,
                                            const MoeMesh &mesh, MoeAxis axis) {
  Group group = Group::get(mesh, axis, ranks.getIndex());
  ncclUniqueId id = {};
  if (group.self == 0)
    if (Error error = check(nccl.ncclGetUniqueId(&id)))
      return error;
  id = ranks.allGather(id)[group.first];
  ncclComm_t comm = nullptr;
  if (Error error =
          check(nccl.ncclCommInitRank(&comm, group.size, id, group.self)))
    return error;
  owned.push_back(comm);
  return comm;
}

Expected<Communicators> NcclCommunicators::connect(const Ranks &ranks,
                                                   const MoeMesh &mesh,
                                                   StringRef busId) {
  allowSharedDevices(ranks, busId);
  if (ranks.getLocalCount() == ranks.getCount())
    setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  if (const char *reason = nccl.load())
    return createStringError(Twine("cannot load NCCL: ") + reason);

  Communicators result;
  if (Error error = connect(ranks, mesh, MoeAxis::All).moveInto(result.all))
    return error;
  if (mesh.tp == 1 || mesh.ep == 1)
    return result;
  if (Error error = connect(ranks, mesh, MoeAxis::TP).moveInto(result.tp))
    return error;
  if (Error error = connect(ranks, mesh, MoeAxis::EP).moveInto(result.ep))
    return error;
  return result;
}

NcclCommunicators::~NcclCommunicators() {
  for (ncclComm_t comm : reverse(owned))
    nccl.ncclCommDestroy(comm);
}
