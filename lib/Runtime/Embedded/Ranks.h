//===- Ranks.h - What the runtime needs for sharded layers ------*- C++ -*-===//

#ifndef MOE_LIB_RUNTIME_EMBEDDED_RANKS_H
#define MOE_LIB_RUNTIME_EMBEDDED_RANKS_H

#include "Device.h"
#include "moe/Runtime/Group.h"

namespace moe::library {

/// The mesh is a constant of each library, so the optimizer leaves nothing that
/// this guards in an unsharded one.
inline bool isSharded() { return countRanks(moeMesh) > 1; }

/// Variants round differently. Ranks that hold the same tokens would then send
/// some of them to different experts.
inline bool mustShareVariant() {
  return moeVariantCount > 1 && countReplicas(moeMesh) > 1;
}

/// Completes an array on the device, in which each rank has set its own entry.
void gatherFromRanks(int64_t *words);

/// The functions of MPI or NCCL. It is freed by `free`.
struct Transport;

/// Checks the counts in `args`, and finds the largest.
MoeStatus findMostTokens(const MoeForwardArgs &args, int64_t &mostTokens);

/// This process's part in a forward call.
struct Rank {
  const Transport *transport;
  const MoeForwardArgs *args;
  int64_t mostTokens;
  int32_t index;
};

/// Makes a forward call, with the communicator in `rank`.
MoeStatus runAsRank(Rank rank, Device &device, const Call &call);

/// That of the call that this thread is in.
const Rank &getRank();

int64_t getSize(MoeElement element);

/// What a collective sends to one member, and receives from it.
struct Transfer {
  const char *source;
  int64_t sourceBytes;
  char *target;
  int64_t targetBytes;
};

/// A sum whose result is divided among the members.
struct Scatter {
  MoeElement element;
  /// This member's share.
  void *target;
  const void *source;
  /// Member i gets the elements from `starts[i]` up to `starts[i + 1]`.
  const int64_t *starts;
};

//===----------------------------------------------------------------------===//
// Defined by each transport
//===----------------------------------------------------------------------===//

MoeStatus createTransport(const MoeContextOptions &options,
                          Transport *&transport);

/// Checks the communicators of `rank`, and fills in its index.
MoeStatus joinCommunicator(Rank &rank);

/// Runs the call, and returns the first failure of it or of its collectives.
MoeStatus runWithTransport(Device &device, const Call &call);

/// The two ranges do not overlap.
void copyOnDevice(void *target, const void *source, int64_t bytes);

/// A group has at least two members, and an array has an entry for each. This
/// member's own transfer has been made.
void allGather(const Group &group, const Transfer *transfers);
void allToAll(const Group &group, const Transfer *transfers);
void allReduce(const Group &group, MoeElement element, void *target,
               const void *source, int64_t count);
void reduceScatter(const Group &group, const Scatter &scatter);

/// For transports: refuses a communicator of `size` ranks unless it fits.
MoeStatus checkRankCount(int size);

} // namespace moe::library

#endif // MOE_LIB_RUNTIME_EMBEDDED_RANKS_H
