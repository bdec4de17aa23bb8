//===- MPI.cpp - The CPU's collectives, over Open MPI ---------------------===//
//
// Each is a series of MPI_Sendrecv. MPI's own collectives would need a
// communicator for each axis, count in 32 bits, have no 16-bit floats, and sum
// in an order that depends on the size. Members exchange a message even where
// it is empty, so counts that disagree are an error and not a hang.
//
// A host's own messenger can stand in for MPI_Sendrecv.
//
//===----------------------------------------------------------------------===//

#include "Ranks.h"
#include "moe/Runtime/OpenMpi.h"

#include <alloca.h>
#include <stdlib.h>
#include <string.h>

using namespace moe;
using namespace moe::library;
using namespace moe::mpi;

struct moe::library::Transport : OpenMpi {
  /// If so, MPI has not been loaded.
  bool usesMessenger;
};

namespace {
struct Collective {
  const char *name;
  int tag;
};
} // namespace

constexpr Collective kAllReduce = {"all-reduce", 19776};
constexpr Collective kReduceScatter = {"reduce-scatter", 19777};
constexpr Collective kAllGather = {"all-gather", 19778};
constexpr Collective kAllToAll = {"all-to-all", 19779};

/// The stack that a sum takes for the terms that it receives.
constexpr int64_t kTermBytes = int64_t{128} << 10;

/// The first failure of the call that this thread is in.
static thread_local MoeStatus callStatus;

static int64_t clamp(int64_t value, int64_t limit) {
  return value < 0 ? 0 : value < limit ? value : limit;
}

static MPI_Comm getCommunicator(const Rank &rank) {
  return static_cast<MPI_Comm>(rank.args->communicator);
}

/// Returns null if the communicator is MPI's.
static const MoeMessenger *getMessenger(const Rank &rank) {
  return rank.transport->usesMessenger
             ? static_cast<const MoeMessenger *>(rank.args->communicator)
             : nullptr;
}

static MoeStatus check(const OpenMpi &mpi, int code, const char *action) {
  if (code == MPI_SUCCESS)
    return MOE_SUCCESS;
  return fail(MOE_COLLECTIVE_ERROR, "cannot %s: %s", action,
              mpi.describe(code).text);
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

MoeStatus library::createTransport(const MoeContextOptions &options,
                                   Transport *&transport) {
  transport = static_cast<Transport *>(calloc(1, sizeof(Transport)));
  if (!transport)
    return fail(MOE_OUT_OF_RESOURCES, "out of host memory");
  transport->usesMessenger = options.use_messenger;
  if (transport->usesMessenger)
    return MOE_SUCCESS;
  if (const char *reason = transport->load())
    return fail(MOE_COLLECTIVE_ERROR, "cannot load Open MPI: %s", reason);
  return MOE_SUCCESS;
}

static MoeStatus joinMessenger(const MoeMessenger &messenger, Rank &rank) {
  MOE_RETURN_IF_FAILED(checkRankCount(messenger.size));
  if (messenger.rank < 0 || messenger.rank >= messenger.size)
    return fail(MOE_INVALID_ARGUMENT,
                "the messenger's rank is %d, but its size is %d",
                messenger.rank, messenger.size);
  if (!messenger.send_receive)
    return fail(MOE_INVALID_ARGUMENT, "the messenger's send_receive is null");
  rank.index = messenger.rank;
  return MOE_SUCCESS;
}

MoeStatus library::joinCommunicator(Rank &rank) {
  if (const MoeMessenger *messenger = getMessenger(rank))
    return joinMessenger(*messenger, rank);
  const OpenMpi &mpi = *rank.transport;
  // MPI would abort on either of these mistakes.
  int hasStarted = 0;
  int hasEnded = 0;
  mpi.MPI_Initialized(&hasStarted);
  mpi.MPI_Finalized(&hasEnded);
  if (!hasStarted || hasEnded)
    return fail(MOE_INVALID_ARGUMENT,
                "a sharded layer runs between MPI_Init and MPI_Finalize");
  MPI_Comm comm = getCommunicator(rank);
  if (comm == mpi.MPI_COMM_NULL)
    return fail(MOE_INVALID_ARGUMENT, "the communicator is MPI_COMM_NULL");

  int size = 0;
  MOE_RETURN_IF_FAILED(
      check(mpi, mpi.MPI_Comm_size(comm, &size), "count the ranks"));
  MOE_RETURN_IF_FAILED(checkRankCount(size));
  return check(mpi, mpi.MPI_Comm_rank(comm, &rank.index), "get the rank");
}

static MoeStatus runCollecting(Device &device, const Call &call) {
  callStatus = MOE_SUCCESS;
  MoeStatus status = runOnDevice(device, call);
  return status ? status : callStatus;
}

MoeStatus library::runWithTransport(Device &device, const Call &call) {
  if (getMessenger(getRank()))
    return runCollecting(device, call);
  const OpenMpi &mpi = *getRank().transport;
  MPI_Comm comm = getCommunicator(getRank());
  // The default handler aborts the process.
  MPI_Errhandler hostHandler = nullptr;
  MOE_RETURN_IF_FAILED(check(mpi,
                             mpi.MPI_Comm_get_errhandler(comm, &hostHandler),
                             "get the error handler"));
  mpi.MPI_Comm_set_errhandler(comm, mpi.MPI_ERRORS_RETURN);
  MoeStatus status = runCollecting(device, call);
  mpi.MPI_Comm_set_errhandler(comm, hostHandler);
  mpi.MPI_Errhandler_free(&hostHandler);
  return status;
}

void library::copyOnDevice(void *target, const void *source, int64_t bytes) {
  memcpy(target, source, bytes);
}

/// It needs no case for a failure, after which collectives give zeros.
void moeCopyToHost(void *target, const void *source, int64_t bytes) {
  if (bytes > 0)
    memcpy(target, source, bytes);
}

//===----------------------------------------------------------------------===//
// Messages
//===----------------------------------------------------------------------===//

/// Sends at most one message to rank `to`, and receives one from rank `from`.
static MoeStatus swapMessage(Collective collective, int to, int from,
                             const Transfer &message) {
  if (const MoeMessenger *messenger = getMessenger(getRank())) {
    int code = messenger->send_receive(messenger->state, to, message.source,
                                       message.sourceBytes, from,
                                       message.target, message.targetBytes);
    return code ? fail(MOE_COLLECTIVE_ERROR,
                       "the %s failed: the messenger returned %d",
                       collective.name, code)
                : MOE_SUCCESS;
  }
  const OpenMpi &mpi = *getRank().transport;
  MPI_Status status = {};
  int code = mpi.MPI_Sendrecv(
      message.source, message.sourceBytes, mpi.MPI_BYTE, to, collective.tag,
      message.target, message.targetBytes, mpi.MPI_BYTE, from, collective.tag,
      getCommunicator(getRank()), &status);
  int received = 0;
  if (code == MPI_SUCCESS)
    code = mpi.MPI_Get_count(&status, mpi.MPI_BYTE, &received);
  if (code != MPI_SUCCESS)
    return fail(MOE_COLLECTIVE_ERROR, "the %s failed: %s", collective.name,
                mpi.describe(code).text);
  if (received != message.targetBytes)
    return fail(MOE_COLLECTIVE_ERROR,
                "the %s failed: rank %d sent %d bytes, but %d were due; do the "
                "ranks agree on their token counts?",
                collective.name, from, received,
                static_cast<int>(message.targetBytes));
  return MOE_SUCCESS;
}

/// Makes the transfers with the other members. In step s, each sends to the one
/// s places ahead. After a failure the targets hold zeros, since generated code
/// goes on and may take them for counts or indices.
static void exchange(Collective collective, const Group &group,
                     const Transfer *transfers) {
  for (int32_t step = 1; step < group.size; ++step) {
    int32_t to = (group.self + step) % group.size;
    int32_t from = (group.self + group.size - step) % group.size;
    const Transfer &out = transfers[to];
    const Transfer &in = transfers[from];
    for (int64_t at = 0; !callStatus; at += kMaxMessageBytes) {
      bool sends = at == 0 || at < out.sourceBytes;
      bool receives = at == 0 || at < in.targetBytes;
      if (!sends && !receives)
        break;
      callStatus =
          swapMessage(collective, sends ? group.getRank(to) : MPI_PROC_NULL,
                      receives ? group.getRank(from) : MPI_PROC_NULL,
                      {out.source + clamp(at, out.sourceBytes),
                       clamp(out.sourceBytes - at, kMaxMessageBytes),
                       in.target + clamp(at, in.targetBytes),
                       clamp(in.targetBytes - at, kMaxMessageBytes)});
    }
    if (callStatus && in.targetBytes > 0)
      memset(in.target, 0, in.targetBytes);
  }
}

void library::allGather(const Group &group, const Transfer *transfers) {
  exchange(kAllGather, group, transfers);
}

void library::allToAll(const Group &group, const Transfer *transfers) {
  exchange(kAllToAll, group, transfers);
}

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

namespace {
/// The compiler's own type would round through a call of its library.
class BFloat {
public:
  explicit BFloat(float value) {
    auto wide = __builtin_bit_cast(uint32_t, value);
    bits = __builtin_isnan(value) ? (wide >> 16) | 0x40
                                  : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
  }

  explicit operator float() const {
    return __builtin_bit_cast(float, uint32_t{bits} << 16);
  }

private:
  uint16_t bits;
};
} // namespace

/// Adds up the sources of `terms` in order, and rounds once. `target` may be
/// one of them. Making the context has checked the processor.
template <typename Element, typename Sum>
[[gnu::target("avx2,f16c")]] static void
addAs(void *target, const char *const *terms, int32_t numTerms, int64_t count) {
  constexpr int64_t kBlock = 256;
  for (int64_t start = 0; start < count; start += kBlock) {
    int64_t size = clamp(count - start, kBlock);
    Sum sums[kBlock];
    for (int32_t t = 0; t < numTerms; ++t) {
      const Element *term = reinterpret_cast<const Element *>(terms[t]) + start;
      for (int64_t i = 0; i < size; ++i)
        sums[i] = t == 0 ? Sum(term[i]) : sums[i] + Sum(term[i]);
    }
    for (int64_t i = 0; i < size; ++i)
      static_cast<Element *>(target)[start + i] = Element(sums[i]);
  }
}

static auto getAdder(MoeElement element) {
  switch (element) {
  case MoeElement::BF16:
    return addAs<BFloat, float>;
  case MoeElement::F16:
    return addAs<_Float16, float>;
  case MoeElement::F32:
    return addAs<float, float>;
  case MoeElement::I32:
    return addAs<uint32_t, uint32_t>;
  case MoeElement::I64:
    return addAs<uint64_t, uint64_t>;
  }
  __builtin_unreachable();
}

/// Each member collects the terms of its share, a piece at a time, so that they
/// fit on the stack.
static void sumShares(Collective collective, const Group &group,
                      const Scatter &scatter) {
  const int64_t *starts = scatter.starts;
  int64_t size = getSize(scatter.element);
  int64_t piece = (kTermBytes / size + group.size - 1) / group.size;
  auto *received = static_cast<char *>(alloca(group.size * piece * size));
  auto *transfers =
      static_cast<Transfer *>(alloca(group.size * sizeof(Transfer)));
  auto *terms = static_cast<const char **>(alloca(group.size * sizeof(char *)));

  bool isLast = false;
  for (int64_t at = 0; !isLast; at += piece) {
    auto countLeft = [&](int32_t i) { return starts[i + 1] - starts[i] - at; };
    int64_t count = clamp(countLeft(group.self), piece);
    isLast = true;
    for (int32_t i = 0; i < group.size; ++i) {
      const char *source = static_cast<const char *>(scatter.source) +
                           clamp(starts[i] + at, starts[i + 1]) * size;
      transfers[i] = {source, clamp(countLeft(i), piece) * size,
                      received + i * piece * size, count * size};
      terms[i] = i == group.self ? source : transfers[i].target;
      isLast &= countLeft(i) <= piece;
    }
    exchange(collective, group, transfers);
    if (count > 0)
      getAdder(scatter.element)(static_cast<char *>(scatter.target) + at * size,
                                terms, group.size, count);
  }
}

void library::reduceScatter(const Group &group, const Scatter &scatter) {
  sumShares(kReduceScatter, group, scatter);
}

void library::allReduce(const Group &group, MoeElement element, void *target,
                        const void *source, int64_t count) {
  auto *starts =
      static_cast<int64_t *>(alloca((group.size + 1) * sizeof(int64_t)));
  int64_t share = (count + group.size - 1) / group.size;
  for (int32_t i = 0; i <= group.size; ++i)
    starts[i] = clamp(i * share, count);
  auto getShare = [&](int32_t i) {
    return static_cast<char *>(target) + starts[i] * getSize(element);
  };
  char *own = getShare(group.self);
  sumShares(kAllReduce, group, {element, own, source, starts});

  auto *transfers =
      static_cast<Transfer *>(alloca(group.size * sizeof(Transfer)));
  for (int32_t i = 0; i < group.size; ++i)
    transfers[i] = {own, getShare(group.self + 1) - own, getShare(i),
                    getShare(i + 1) - getShare(i)};
  exchange(kAllReduce, group, transfers);
}
