//===- Generated.h - Between generated code and the runtime -----*- C++ -*-===//
//
// The runtime is linked into each emitted library, so this interface is private
// and carries no version.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_RUNTIME_GENERATED_H
#define MOE_RUNTIME_GENERATED_H

#include "moe-c/Runtime.h"

#include <stdint.h>

extern "C" {

//===----------------------------------------------------------------------===//
// Defined by generated code
//===----------------------------------------------------------------------===//

enum class MoeRole : int32_t { Input, Weight, Output };

struct MoeTensor {
  const char *name;
  MoeRole role;
  /// Its place among the tensors of its role.
  int32_t index;
  int64_t alignment;
  /// Its size is `fixedBytes + numTokens * tokenBytes`.
  int64_t fixedBytes;
  int64_t tokenBytes;
};

/// The layer function's arguments in order, then its results.
extern const MoeTensor moeTensors[];
extern const int32_t moeTensorCount;

extern const int64_t moeMaxTokens;
extern const char moeManifest[];
/// Null if the library has no backward pass.
extern const MoeGetLibraryFn moeGetBackward;

/// There are tp * ep ranks, and rank = ep_index * tp + tp_index.
struct MoeMesh {
  int32_t tp;
  int32_t ep;
  /// Into how many parts the tokens are split: 1 if every rank has them all, ep
  /// if the ranks of one ep_index have the same, or tp * ep.
  int32_t tokenParts;
};

extern const MoeMesh moeMesh;

struct MoeKernel {
  const char *name;
  int32_t threads;
  int32_t sharedBytes;
};

/// All zeros on the CPU.
struct MoeGPUCode {
  const MoeKernel *kernels;
  int32_t kernelCount;
  /// The streams besides the caller's, of which there are fewer than 32.
  int32_t sideStreamCount;
  int32_t eventCount;
  /// Its compute capability, as 90 for 9.0, and whether later ones run it: the
  /// cubin those of its major version, and the PTX all.
  int32_t capability;
  int32_t isPortable;
  /// Whether each kernel waits for the one before by itself.
  int32_t hasDependentLaunch;
  /// Either may be null. The PTX ends in a zero byte.
  const char *cubin;
  const char *ptx;
};

/// x86-64-v3, x86-64-v4, that with dot products of bf16 pairs, and that with
/// AMX.
enum class MoeProcessor : int64_t { AVX2, AVX512, AVX512BF16, AMX };

/// The layer, compiled for one target.
struct MoeVariant {
  const char *name;
  MoeProcessor processor;
  /// `buffers` holds the layer function's arguments in order, then its results
  /// and the workspace. On the GPU a call may run it several times to build a
  /// graph, so it must have no effect but through the runtime.
  void (*forward)(int64_t numTokens, void *const *buffers);
  int64_t (*getWorkspaceSize)(int64_t numTokens);
  MoeGPUCode gpu;
};

/// The most demanding comes first.
extern const MoeVariant moeVariants[];
extern const int32_t moeVariantCount;

//===----------------------------------------------------------------------===//
// Defined by the runtime
//
// These act for the call that the current thread is in. After the first failure
// the rest do nothing and that call returns it, so generated code checks none.
//===----------------------------------------------------------------------===//

/// CPU: runs `body(index, captures)` for each index in [0, count), on the
/// context's threads. A loop inside such a body runs on the thread it is on.
void moeParallelFor(int64_t count, void (*body)(int64_t, void *),
                    void *captures);

/// GPU: how many blocks a persistent kernel may have.
int64_t moeGetMultiprocessors();

/// GPU: describes a tensor to the copy engine, with zeros out of bounds and a
/// swizzle as long as the box's lines. Dimensions are innermost first, and
/// `byteStrides` starts at the second. An empty tensor leaves `map` unwritten.
void moeEncodeTensorMap(void *map, void *base, int32_t elementBytes,
                        int32_t rank, const uint64_t *sizes,
                        const uint64_t *byteStrides, const uint32_t *box);

/// GPU: queues one of the variant's kernels unless `blocks` is zero. With
/// dependent launch it may start before the previous kernel ends, so it must
/// wait before it writes anything, or reads what that one writes.
void moeLaunch(int32_t kernel, int64_t blocks, void **parameters);

/// GPU: makes a stream the current one; 0 is the caller's. Beside a collective,
/// moeGetMultiprocessors leaves some out.
void moeUseStream(int32_t stream, int32_t isBesideCollective);

/// GPU: these act on the current stream. They do so even after a failure, so
/// that the caller's stream still waits for all that was queued.
void moeRecordEvent(int32_t event);
void moeAwaitEvent(int32_t event);

/// GPU: queues a copy within the device.
void moeCopy(void *target, const void *source, int64_t bytes);

/// Copies from the device once the current stream's work is done, and waits, so
/// it cannot be captured in a graph. After a failure it writes zeros.
void moeCopyToHost(void *target, const void *source, int64_t bytes);

//===----------------------------------------------------------------------===//
// Defined by the runtime, for sharded layers
//
// A collective joins the ranks that differ from this one only along `axis`, and
// each of them must call it, if only with no rows. Arrays of counts are on the
// host, with an entry for each of those ranks in order. Data is on the device.
// Its source and target do not overlap, except where that is allowed below. The
// GPU queues a collective on the current stream; the CPU waits for it, and must
// be outside any moeParallelFor.
//===----------------------------------------------------------------------===//

enum class MoeAxis : int32_t { All, TP, EP };
enum class MoeElement : int32_t { BF16, F16, F32, I32, I64 };

int64_t moeGetRank();

/// The token count of any of the tp * ep ranks, and the largest of these.
int64_t moeGetRankTokens(int64_t rank);
int64_t moeGetMostTokens();

/// Sums `count` elements. `target` may be `source`.
void moeAllReduce(MoeAxis axis, MoeElement element, void *target,
                  const void *source, int64_t count);

/// Lays the `rows[i]` rows of each rank i end to end. `source` may be this
/// rank's place in `target`.
void moeAllGather(MoeAxis axis, void *target, const void *source,
                  const int64_t *rows, int64_t rowBytes);

/// Sums `source`, which has the rows of all ranks end to end, and gives rank i
/// its `rows[i]` rows.
void moeReduceScatter(MoeAxis axis, MoeElement element, void *target,
                      const void *source, const int64_t *rows,
                      int64_t rowElements);

/// Sends rank i the next `sourceRows[i]` rows, and lays the `targetRows[i]`
/// rows of each rank i end to end.
void moeAllToAll(MoeAxis axis, void *target, const int64_t *targetRows,
                 const void *source, const int64_t *sourceRows,
                 int64_t rowBytes);
}

#endif // MOE_RUNTIME_GENERATED_H
