//===- Generated.h - Between generated code and the runtime -----*- C++ -*-===//
//
// The runtime is linked into each emitted library, so this interface is private
// and carries no version.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_RUNTIME_GENERATED_H
#define MOE_RUNTIME_GENERATED_H

#include <stdint.h>

extern "C" {

//===----------------------------------------------------------------------===//
// Defined by generated code
//===----------------------------------------------------------------------===//

/// `buffers` holds the layer function's arguments in order, then its results,
/// the prepared weights and the workspace.
void moeLayerForward(int64_t numTokens, void *const *buffers);

/// Fills the prepared weights. Of `buffers`, it reads only the weights.
void moeLayerPrepare(void *const *buffers);

int64_t moeLayerWorkspaceSize(int64_t numTokens);
int64_t moeLayerPreparedSize();

enum class MoeRole : int32_t { Input, Weight, Output };

struct MoeTensor {
  const char *name;
  MoeRole role;
  /// Its place among the tensors of its role.
  int32_t index;
  /// Its size is `fixedBytes + numTokens * tokenBytes`.
  int64_t fixedBytes;
  int64_t tokenBytes;
};

/// The layer function's arguments in order, then its results.
extern const MoeTensor moeTensors[];
extern const int32_t moeTensorCount;

extern const int64_t moeMaxTokens;
extern const char moeManifest[];

struct MoeKernel {
  const char *name;
  int32_t threads;
  int32_t sharedBytes;
};

extern const MoeKernel moeKernels[];
extern const int32_t moeKernelCount;

/// A cubin, or PTX that ends in a zero byte.
extern const char moeKernelImage[];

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

/// GPU: describes a tensor of 2-byte elements to the copy engine, with the
/// 128-byte swizzle and zeros out of bounds. Dimensions are innermost first,
/// and `byteStrides` starts at the second. An empty tensor leaves `map`
/// unwritten.
void moeEncodeTensorMap(void *map, void *base, int32_t rank,
                        const uint64_t *sizes, const uint64_t *byteStrides,
                        const uint32_t *box);

/// GPU: queues `moeKernels[kernel]` unless `blocks` is zero. It may start
/// before the previous kernel ends, so it must begin with
/// `griddepcontrol.wait`.
void moeLaunch(int32_t kernel, int64_t blocks, void **parameters);

/// GPU: queues a copy within the device.
void moeCopy(void *target, const void *source, int64_t bytes);
}

#endif // MOE_RUNTIME_GENERATED_H
