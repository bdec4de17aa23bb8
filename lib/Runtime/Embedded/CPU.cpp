//===- CPU.cpp - Runs generated code on a pool of threads -----------------===//
//
// The caller opens a loop, and claims indices from it along with any worker
// that arrives in time. It then closes the loop and waits only for those
// inside, so a worker that is asleep or has no core never holds it up.
//
//===----------------------------------------------------------------------===//

#include "Device.h"
#include "Ranks.h"

#include <alloca.h>
#include <cpuid.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

using namespace moe::library;

constexpr int32_t kMaxThreads = 1024;
constexpr size_t kStackBytes = size_t{8} << 20;
constexpr size_t kCacheLine = 64;

/// Tens of microseconds: enough to stay awake between two loops of a call.
constexpr int kSpins = 2000;

/// Round to nearest, keep subnormals and trap on nothing, whatever the host
/// prefers: the bits must not depend on which thread computes them.
constexpr unsigned kFloatControl = 0x1f80;

namespace {

/// A sequentially consistent value, alone in its cache line.
template <typename T>
class alignas(kCacheLine) Atomic {
public:
  T load() const { return __atomic_load_n(&value, __ATOMIC_SEQ_CST); }
  void store(T next) { __atomic_store_n(&value, next, __ATOMIC_SEQ_CST); }

  /// These return the old value.
  T add(T step) { return __atomic_fetch_add(&value, step, __ATOMIC_SEQ_CST); }
  T subtract(T step) {
    return __atomic_fetch_sub(&value, step, __ATOMIC_SEQ_CST);
  }

  bool replace(T expected, T next) {
    return __atomic_compare_exchange_n(&value, &expected, next, /*weak=*/false,
                                       __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  }

protected:
  T value;
};

/// A word that threads can wait on.
class Futex : public Atomic<uint32_t> {
public:
  void waitWhile(uint32_t old) {
    for (int spin = 0; spin < kSpins; ++spin) {
      if (load() != old)
        return;
      _mm_pause();
    }
    sleepers.add(1);
    while (load() == old)
      syscall(SYS_futex, &value, FUTEX_WAIT_PRIVATE, old, nullptr);
    sleepers.subtract(1);
  }

  /// Call this after changing the value.
  void wake(int64_t count) {
    if (sleepers.load() > 0)
      syscall(SYS_futex, &value, FUTEX_WAKE_PRIVATE,
              count < INT_MAX ? count : INT_MAX);
  }

private:
  Atomic<uint32_t> sleepers;
};

struct Loop {
  int64_t count;
  void (*body)(int64_t, void *);
  void *captures;
};

/// Set in `Device::inside` while workers may join the loop.
constexpr uint32_t kOpen = uint32_t{1} << 31;

} // namespace

struct moe::library::Device {
  /// Whether a caller has the workers.
  Atomic<bool> isTaken;
  Atomic<bool> isStopping;
  /// Changes whenever the workers have something to look at.
  Futex news;
  /// The number of workers in the loop, and kOpen.
  Futex inside;
  Atomic<int64_t> nextIndex;
  Loop loop;

  const MoeVariant *variant;
  pid_t process;
  int32_t numWorkers;
  pthread_t workers[kMaxThreads];
};

/// The pool of this thread's call. Null in a worker and in a loop's body.
static thread_local Device *currentPool;

static void claimIndices(Device &pool) {
  Loop loop = pool.loop;
  for (int64_t i = pool.nextIndex.add(1); i < loop.count;
       i = pool.nextIndex.add(1))
    loop.body(i, loop.captures);
}

static bool joinLoop(Device &pool) {
  for (uint32_t state = pool.inside.load(); state & kOpen;
       state = pool.inside.load()) {
    if (pool.inside.replace(state, state + 1))
      return true;
  }
  return false;
}

static void *work(void *argument) {
  Device &pool = *static_cast<Device *>(argument);
  _mm_setcsr(kFloatControl);
  for (;;) {
    uint32_t seen = pool.news.load();
    if (pool.isStopping.load())
      return nullptr;
    if (joinLoop(pool)) {
      claimIndices(pool);
      if (pool.inside.subtract(1) == 1)
        pool.inside.wake(1);
    }
    pool.news.waitWhile(seen);
  }
}

void moeParallelFor(int64_t count, void (*body)(int64_t, void *),
                    void *captures) {
  Device *pool = currentPool;
  // A caller that finds the workers taken by another does the loop itself.
  if (count <= 1 || !pool || pool->numWorkers == 0 ||
      !pool->isTaken.replace(false, true)) {
    for (int64_t i = 0; i < count; ++i)
      body(i, captures);
    return;
  }

  pool->loop = {count, body, captures};
  pool->nextIndex.store(0);
  pool->inside.store(kOpen);
  pool->news.add(1);
  pool->news.wake(count - 1);

  currentPool = nullptr;
  claimIndices(*pool);
  currentPool = pool;

  pool->inside.subtract(kOpen);
  while (uint32_t workers = pool->inside.load())
    pool->inside.waitWhile(workers);
  pool->isTaken.store(false);
}

//===----------------------------------------------------------------------===//
// Contexts
//===----------------------------------------------------------------------===//

static bool hasAll(unsigned bits, unsigned wanted) {
  return (bits & wanted) == wanted;
}

/// Returns which registers the operating system saves.
static unsigned getSavedState() {
  unsigned low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

static bool hasX86Level3() {
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) ||
      !hasAll(c, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT |
                     bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_OSXSAVE))
    return false;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
      !hasAll(b, bit_AVX2 | bit_BMI | bit_BMI2))
    return false;
  if (!__get_cpuid(0x80000001, &a, &b, &c, &d) || !hasAll(c, bit_LZCNT))
    return false;
  constexpr unsigned kSSEAndAVXState = 0b110;
  return hasAll(getSavedState(), kSSEAndAVXState);
}

/// Linux saves AMX's tiles only for a process that has asked. It refuses if
/// they would not fit on one of the host's signal stacks.
static bool requestTiles() {
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

/// For a processor that has x86-64-v3. It asks for AMX only if that is
/// `wanted`.
static MoeProcessor findProcessor(MoeProcessor wanted) {
  constexpr unsigned kAVX512State = 0b1110'0000;
  unsigned a, b, c, d;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
      !hasAll(getSavedState(), kAVX512State) ||
      !hasAll(b, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ |
                     bit_AVX512VL))
    return MoeProcessor::AVX2;
  bool hasTiles = hasAll(d, bit_AMXTILE | bit_AMXBF16);
  if (!__get_cpuid_count(7, 1, &a, &b, &c, &d) || !hasAll(a, bit_AVX512BF16))
    return MoeProcessor::AVX512;
  return hasTiles && wanted == MoeProcessor::AMX && requestTiles()
             ? MoeProcessor::AMX
             : MoeProcessor::AVX512BF16;
}

/// Returns the fastest that the processor has, or else the last.
static const MoeVariant *chooseVariant() {
  MoeProcessor best = findProcessor(moeVariants->processor);
  // Intel's dot products take longer than the multiplications that they
  // replace.
  unsigned a, vendor, c, d;
  if (best == MoeProcessor::AVX512BF16 && __get_cpuid(0, &a, &vendor, &c, &d) &&
      vendor == signature_INTEL_ebx)
    best = MoeProcessor::AVX512;
  const MoeVariant *variant = moeVariants;
  while (variant->processor > best &&
         variant + 1 < moeVariants + moeVariantCount)
    ++variant;
  return variant;
}

static int32_t countAvailableCores() {
  // Linux is built for at most 8192 CPUs.
  uint64_t mask[8192 / 64] = {};
  if (syscall(SYS_sched_getaffinity, 0, sizeof(mask), mask) < 0)
    return 1;
  int32_t count = 0;
  for (uint64_t word : mask)
    count += __builtin_popcountll(word);
  return count < kMaxThreads ? count : kMaxThreads;
}

/// Returns an errno value.
static int startWorkers(Device &pool, int32_t count) {
  pthread_attr_t attributes;
  if (int error = pthread_attr_init(&attributes))
    return error;
  int error = pthread_attr_setstacksize(&attributes, kStackBytes);

  // Workers inherit this mask, so the host's signals go to its own threads.
  sigset_t all, saved;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &saved);
  while (!error && pool.numWorkers < count) {
    error = pthread_create(&pool.workers[pool.numWorkers], &attributes, work,
                           &pool);
    if (!error)
      ++pool.numWorkers;
  }
  pthread_sigmask(SIG_SETMASK, &saved, nullptr);
  pthread_attr_destroy(&attributes);
  return error;
}

MoeStatus moe::library::createDevice(const MoeContextOptions &options,
                                     const MoeVariant *forced,
                                     Device *&device) {
  int32_t threads = options.num_threads;
  if (threads < 0 || threads > kMaxThreads)
    return fail(MOE_INVALID_ARGUMENT,
                "num_threads is %d, but must be from 0 to %d", threads,
                kMaxThreads);
  if (!hasX86Level3())
    return fail(MOE_UNSUPPORTED_DEVICE,
                "this library needs an x86-64-v3 processor (AVX2, FMA, F16C "
                "and BMI2), but this one is older");
  const MoeVariant *variant = forced ? forced : chooseVariant();
  if (variant->processor > findProcessor(variant->processor))
    return fail(MOE_UNSUPPORTED_DEVICE, "this processor lacks %s",
                variant->name);
  if (threads == 0)
    threads = countAvailableCores();

  device = static_cast<Device *>(aligned_alloc(kCacheLine, sizeof(Device)));
  if (!device)
    return fail(MOE_OUT_OF_RESOURCES, "out of host memory");
  *device = {};
  device->variant = variant;
  device->process = getpid();
  if (int error = startWorkers(*device, threads - 1)) {
    destroyDevice(device);
    return fail(MOE_OUT_OF_RESOURCES, "cannot start %d threads: %s", threads,
                strerror(error));
  }
  return MOE_SUCCESS;
}

void moe::library::destroyDevice(Device *device) {
  // A forked child has the context, but not its threads.
  if (device->process == getpid()) {
    device->isStopping.store(true);
    device->news.add(1);
    device->news.wake(device->numWorkers);
    for (int32_t i = 0; i < device->numWorkers; ++i)
      pthread_join(device->workers[i], nullptr);
  }
  free(device);
}

/// Returns the least demanding of the ranks' variants. It asks in every call,
/// since ranks need not renew their contexts or communicators together.
static const MoeVariant &agreeOnVariant(const Device &device) {
  if (!mustShareVariant())
    return *device.variant;
  auto *all = static_cast<int64_t *>(
      alloca(moe::countRanks(moeMesh) * sizeof(int64_t)));
  int64_t last = all[moeGetRank()] = device.variant - moeVariants;
  gatherFromRanks(all);
  for (int32_t rank = 0; rank < moe::countRanks(moeMesh); ++rank)
    if (last < all[rank] && all[rank] < moeVariantCount)
      last = all[rank];
  return moeVariants[last];
}

MoeStatus moe::library::runOnDevice(Device &device, const Call &call) {
  unsigned hostControl = _mm_getcsr();
  _mm_setcsr(kFloatControl);
  currentPool = &device;
  agreeOnVariant(device).forward(call.numTokens, call.buffers);
  currentPool = nullptr;
  _mm_setcsr(hostControl);
  return MOE_SUCCESS;
}
