//===- Communicators.cpp - Starts NCCL for a sharded layer ----------------===//

#include "moe/Runtime/Host/Communicators.h"

#include "moe/Runtime/Group.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace ::moe::nccl;
using namespace mlir::moe;
using ::moe::Group;

/// Returns the axes that need a communicator. In a mesh of one dimension, that
/// of all ranks serves.
static ArrayRef<MoeAxis> getAxes(const MoeMesh &mesh) {
  static constexpr MoeAxis kAxes[] = {MoeAxis::All, MoeAxis::TP, MoeAxis::EP};
  return ArrayRef(kAxes).take_front(mesh.tp == 1 || mesh.ep == 1 ? 1 : 3);
}

Error NcclCommunicators::check(ncclResult_t result) const {
  if (result == ncclSuccess)
    return Error::success();
  return createStringError(formatv("cannot start NCCL: {0} (NCCL error {1})",
                                   nccl.describe(result),
                                   to_underlying(result)));
}

Expected<NcclCommunicators::Ids> NcclCommunicators::makeIds() {
  if (const char *reason = nccl.load())
    return createStringError(Twine("cannot load NCCL: ") + reason);
  Ids ids = {};
  for (auto [axis, id] : zip_first(getAxes(mesh), ids))
    if (Group::get(mesh, axis, rank).self == 0)
      if (Error error = check(nccl.ncclGetUniqueId(&id)))
        return error;
  return ids;
}

Expected<Communicators> NcclCommunicators::connect(ArrayRef<Ids> ids) {
  ncclComm_t comms[3] = {};
  for (auto [index, axis] : enumerate(getAxes(mesh))) {
    Group group = Group::get(mesh, axis, rank);
    if (Error error = check(nccl.ncclCommInitRank(
            &comms[index], group.size, ids[group.first][index], group.self)))
      return error;
    owned.push_back(comms[index]);
  }
  return Communicators{comms[0], comms[1], comms[2]};
}

NcclCommunicators::~NcclCommunicators() {
  for (ncclComm_t comm : reverse(owned))
    nccl.ncclCommDestroy(comm);
}
