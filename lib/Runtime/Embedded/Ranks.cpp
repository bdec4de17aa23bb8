//===- Ranks.cpp - Collectives, as far as they are alike on every target --===//

#include "Ranks.h"

#include <alloca.h>
#include <inttypes.h>

using namespace moe;
using namespace moe::library;

static thread_local const Rank *currentRank;

const Rank &library::getRank() { return *currentRank; }

int64_t library::getSize(MoeElement element) {
  if (element == MoeElement::BF16 || element == MoeElement::F16)
    return 2;
  return element == MoeElement::I64 ? 8 : 4;
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

MoeStatus library::findMostTokens(const MoeForwardArgs &args,
                                  int64_t &mostTokens) {
  mostTokens = args.num_tokens;
  if (!args.rank_tokens) {
    if (moeMesh.tokenParts == 1)
      return MOE_SUCCESS;
    return fail(MOE_INVALID_ARGUMENT,
                "rank_tokens is null, but must hold the token counts of all %d "
                "ranks",
                countRanks(moeMesh));
  }
  for (int32_t rank = 0; rank < countRanks(moeMesh); ++rank) {
    int64_t count = args.rank_tokens[rank];
    if (count < 0 || count > moeMaxTokens)
      return fail(MOE_INVALID_ARGUMENT,
                  "rank_tokens[%d] is %" PRId64
                  ", but must be from 0 to %" PRId64,
                  rank, count, moeMaxTokens);
    int32_t first = rank - rank % countReplicas(moeMesh);
    if (count != args.rank_tokens[first])
      return fail(MOE_INVALID_ARGUMENT,
                  "rank_tokens[%d] is %" PRId64 ", but rank %d holds the same "
                  "tokens and has %" PRId64,
                  rank, count, first, args.rank_tokens[first]);
    if (count > mostTokens)
      mostTokens = count;
  }
  return MOE_SUCCESS;
}

MoeStatus library::checkRankCount(int size) {
  if (size == countRanks(moeMesh))
    return MOE_SUCCESS;
  return fail(MOE_INVALID_ARGUMENT,
              "the communicator has a size of %d, but tp=%d and ep=%d make %d "
              "ranks",
              size, moeMesh.tp, moeMesh.ep, countRanks(moeMesh));
}

static MoeStatus checkRank(Rank &rank) {
  const MoeForwardArgs &args = *rank.args;
  if (!args.communicator)
    return fail(MOE_INVALID_ARGUMENT,
                "the communicator is null, but this layer runs on %d ranks",
                countRanks(moeMesh));
  MOE_RETURN_IF_FAILED(joinCommunicator(rank));
  if (args.rank_tokens && args.rank_tokens[rank.index] != args.num_tokens)
    return fail(MOE_INVALID_ARGUMENT,
                "num_tokens is %" PRId64 ", but this is rank %d, and "
                "rank_tokens[%d] is %" PRId64,
                args.num_tokens, rank.index, rank.index,
                args.rank_tokens[rank.index]);
  return MOE_SUCCESS;
}

MoeStatus library::runAsRank(Rank rank, Device &device, const Call &call) {
  if (isSharded())
    MOE_RETURN_IF_FAILED(checkRank(rank));
  currentRank = &rank;
  MoeStatus status =
      isSharded() ? runWithTransport(device, call) : runOnDevice(device, call);
  currentRank = nullptr;
  return status;
}

int64_t moeGetRank() { return isSharded() ? currentRank->index : 0; }

int64_t moeGetRankTokens(int64_t rank) {
  const MoeForwardArgs &args = *currentRank->args;
  return moeMesh.tokenParts > 1 ? args.rank_tokens[rank] : args.num_tokens;
}

int64_t moeGetMostTokens() { return currentRank->mostTokens; }

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

static Group getGroup(MoeAxis axis) {
  return Group::get(moeMesh, axis, moeGetRank());
}

static bool isAlone(const Group &group) {
  return !isSharded() || group.size == 1;
}

static void copyUnlessInPlace(void *target, const void *source, int64_t bytes) {
  if (bytes > 0 && target != source)
    copyOnDevice(target, source, bytes);
}

void moeAllReduce(MoeAxis axis, MoeElement element, void *target,
                  const void *source, int64_t count) {
  Group group = getGroup(axis);
  if (isAlone(group))
    copyUnlessInPlace(target, source, count * getSize(element));
  else
    allReduce(group, element, target, source, count);
}

void moeReduceScatter(MoeAxis axis, MoeElement element, void *target,
                      const void *source, const int64_t *rows,
                      int64_t rowElements) {
  Group group = getGroup(axis);
  auto *starts =
      static_cast<int64_t *>(alloca((group.size + 1) * sizeof(int64_t)));
  starts[0] = 0;
  for (int32_t i = 0; i < group.size; ++i)
    starts[i + 1] = starts[i] + rows[i] * rowElements;
  if (isAlone(group))
    copyUnlessInPlace(target, source, starts[group.size] * getSize(element));
  else
    reduceScatter(group, {element, target, source, starts});
}

/// Makes the transfer that `describe` gives for each member in turn.
template <typename Describe>
static void transferAll(MoeAxis axis,
                        void (*collective)(const Group &, const Transfer *),
                        Describe describe) {
  Group group = getGroup(axis);
  auto *transfers =
      static_cast<Transfer *>(alloca(group.size * sizeof(Transfer)));
  for (int32_t i = 0; i < group.size; ++i)
    transfers[i] = describe(i, group.self);
  const Transfer &own = transfers[group.self];
  copyUnlessInPlace(own.target, own.source, own.targetBytes);
  if (!isAlone(group))
    collective(group, transfers);
}

void moeAllGather(MoeAxis axis, void *target, const void *source,
                  const int64_t *rows, int64_t rowBytes) {
  char *next = static_cast<char *>(target);
  transferAll(axis, allGather, [&](int32_t member, int32_t self) {
    Transfer transfer = {static_cast<const char *>(source),
                         rows[self] * rowBytes, next, rows[member] * rowBytes};
    next += transfer.targetBytes;
    return transfer;
  });
}

void library::gatherFromRanks(int64_t *words) {
  transferAll(MoeAxis::All, allGather, [&](int32_t member, int32_t self) {
    return Transfer{reinterpret_cast<char *>(words + self), sizeof(*words),
                    reinterpret_cast<char *>(words + member), sizeof(*words)};
  });
}

void moeAllToAll(MoeAxis axis, void *target, const int64_t *targetRows,
                 const void *source, const int64_t *sourceRows,
                 int64_t rowBytes) {
  Transfer last = {static_cast<const char *>(source), 0,
                   static_cast<char *>(target), 0};
  transferAll(axis, allToAll, [&](int32_t member, int32_t) {
    last = {last.source + last.sourceBytes, sourceRows[member] * rowBytes,
            last.target + last.targetBytes, targetRows[member] * rowBytes};
    return last;
  });
}
