/*===- Runtime.h - The interface of every emitted library ---------*- C -*-===*\
|*                                                                            *|
|* An emitted header holds a copy of these declarations, and adds functions   *|
|* named after the members of MoeLibrary, with the library's prefix.          *|
|*                                                                            *|
|* Structs only ever grow at their end. Zero one, set struct_size to its      *|
|* sizeof, and fill in what you need: zero is the default of every field.     *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef MOE_C_RUNTIME_H
#define MOE_C_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The version of this interface and of the manifest. */
#define MOE_FORMAT_VERSION 1

/** An alignment in bytes that suits every buffer that a library is given. */
#define MOE_ALIGNMENT 16

typedef enum MoeStatus {
  MOE_SUCCESS = 0,
  /** The call was refused before it did anything. */
  MOE_INVALID_ARGUMENT = 1,
  /** There is no driver or no device, or the device cannot run this code. */
  MOE_UNSUPPORTED_DEVICE = 2,
  /** The host has no memory or no threads left. */
  MOE_OUT_OF_RESOURCES = 3,
  /** The driver reported an error. */
  MOE_DEVICE_ERROR = 4,
  /** MPI or NCCL is missing, or reported an error. Other ranks may wait. */
  MOE_COLLECTIVE_ERROR = 5,
  /** The call has to wait for the device, but its stream is being captured. */
  MOE_NOT_CAPTURABLE = 6
} MoeStatus;

/** The loaded kernels of one GPU, or the worker threads on the CPU. */
typedef struct MoeContext MoeContext;

/** CPU: carries a sharded layer's messages, for a host that has no MPI. */
typedef struct MoeMessenger {
  int32_t rank;
  int32_t size;
  void *state;
  /**
   * Sends to one rank while it receives from another, on the thread that called
   * forward. A side whose size is zero is to be left out. Returns zero once
   * both are done.
   */
  int (*send_receive)(void *state, int32_t to, const void *source,
                      size_t source_size, int32_t from, void *target,
                      size_t target_size);
} MoeMessenger;

typedef struct MoeContextOptions {
  size_t struct_size;
  /** GPU: the CUDA device ordinal. Its primary context is used. */
  int32_t device;
  /** CPU: how many threads compute. Zero is one for each available core. */
  int32_t num_threads;
  /** CPU: if not zero, communicators point to a MoeMessenger. */
  int64_t use_messenger;
  /**
   * One of the manifest's variants. Null takes that of the environment variable
   * MOE_VARIANT, or else the best for the device.
   */
  const char *variant;
} MoeContextOptions;

typedef struct MoePrepareArgs {
  size_t struct_size;
  /** One pointer for each weight, in the manifest's order. */
  const void *const *weights;
  /** Receives the copies; at least prepared_size() bytes. */
  void *prepared;
  size_t prepared_size;
  /** GPU: a CUstream or cudaStream_t. */
  void *stream;
} MoePrepareArgs;

/**
 * The caller owns every buffer. Tensors are dense and row-major, on the
 * library's device; the arrays that point to them are on the host. No output
 * and no workspace may overlap another buffer. An empty buffer may be null.
 */
typedef struct MoeForwardArgs {
  size_t struct_size;
  int64_t num_tokens;
  /** One pointer for each input, weight and output, in the manifest's order. */
  const void *const *inputs;
  const void *const *weights;
  void *const *outputs;
  /** What prepare_weights made of these weights, if prepared_size() > 0. */
  const void *prepared;
  /** Scratch, with any contents; at least workspace_size(num_tokens) bytes. */
  void *workspace;
  size_t workspace_size;
  /** GPU: a CUstream or cudaStream_t. */
  void *stream;
  /** GPU: the most multiprocessors that a persistent kernel takes; 0 is all. */
  int64_t max_multiprocessors;
  /**
   * Sharded: an ncclComm_t on the GPU, Open MPI's MPI_Comm on the CPU. It has
   * tp * ep ranks, and rank = ep_index * tp + tp_index. Every rank must make
   * the same calls in the same order, even one that has no tokens.
   */
  void *communicator;
  /**
   * Where the ranks hold different tokens: the num_tokens of each rank, on the
   * host. The workspace must then serve the largest of them.
   */
  const int64_t *rank_tokens;
  /**
   * GPU, if tp and ep both exceed 1 and the layer sums over one of them alone:
   * an ncclComm_t of the ranks that differ from this one only in that index.
   */
  void *tp_communicator;
  void *ep_communicator;
} MoeForwardArgs;

typedef struct MoeLibrary {
  size_t struct_size;
  int64_t format_version;

  /** JSON: the target, and the names, types and sources of the tensors. */
  const char *(*manifest)(void);

  /** Why this thread's last failed call failed. */
  const char *(*last_error)(void);

  /** `options` may be null. */
  MoeStatus (*create)(const MoeContextOptions *options, MoeContext **context);

  /** Work that was queued on the device must have finished. Takes null. */
  void (*destroy)(MoeContext *context);

  /** A workspace of this size serves every call with up to `num_tokens`. */
  MoeStatus (*workspace_size)(int64_t num_tokens, size_t *size);

  /**
   * Zero, and prepare_weights does nothing. Only a GPU library of release 0.1
   * can ask for padded copies of its weights, which prepare_weights makes.
   */
  size_t (*prepared_size)(void);

  MoeStatus (*prepare_weights)(MoeContext *context, const MoePrepareArgs *args);

  /**
   * Runs the layer and allocates no buffer. On the GPU it only queues work on
   * the stream, and can be captured in a CUDA graph, but for an exact-count
   * all-to-all.
   */
  MoeStatus (*forward)(MoeContext *context, const MoeForwardArgs *args);
  /**
   * Null, unless the layer was compiled with gradients. The backward pass is
   * then a library of its own, whose `forward` takes the same weights.
   */
  const struct MoeLibrary *(*get_backward)(void);
} MoeLibrary;

/**
 * Every library also exports a function of this type under this name, for
 * hosts that load it with dlopen and do not know its prefix.
 */
typedef const MoeLibrary *(*MoeGetLibraryFn)(void);
#define MOE_GET_LIBRARY_SYMBOL "moe_get_library"

#ifdef __cplusplus
}
#endif

#endif /* MOE_C_RUNTIME_H */
