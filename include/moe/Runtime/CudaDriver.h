//===- CudaDriver.h - The CUDA driver, loaded at run time -------*- C++ -*-===//
//
// The part of the driver's interface that we call, under the names that cuda.h
// gives it, so that nothing needs the CUDA Toolkit to build or a driver to
// load. Emitted libraries use this file, so it needs the C library alone.
//
//===----------------------------------------------------------------------===//

#ifndef MOE_RUNTIME_CUDADRIVER_H
#define MOE_RUNTIME_CUDADRIVER_H

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

namespace moe::cuda {

using CUdevice = int;
using CUdeviceptr = unsigned long long;
using CUcontext = struct CUctx_st *;
using CUevent = struct CUevent_st *;
using CUfunction = struct CUfunc_st *;
using CUgraph = struct CUgraph_st *;
using CUgraphExec = struct CUgraphExec_st *;
using CUgraphNode = struct CUgraphNode_st *;
using CUkernel = struct CUkern_st *;
using CUmodule = struct CUmod_st *;
using CUstream = struct CUstream_st *;

/// The null, the legacy and the per-thread stream have the handles up to this.
constexpr uintptr_t kLastDefaultStream = 2;

enum CUresult : int {
  CUDA_SUCCESS = 0,
  CUDA_ERROR_INVALID_IMAGE = 200,
  CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
  CUDA_ERROR_JIT_COMPILER_NOT_FOUND = 221,
  CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
};

enum CUdevice_attribute : int {
  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
};

enum CUevent_flags : unsigned {
  CU_EVENT_DEFAULT = 0,
  CU_EVENT_DISABLE_TIMING = 2
};
enum CUstream_flags : unsigned { CU_STREAM_NON_BLOCKING = 1 };
enum CUstreamCaptureMode : int {
  CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
  CU_STREAM_CAPTURE_MODE_RELAXED = 2
};
enum CUstreamCaptureStatus : int { CU_STREAM_CAPTURE_STATUS_NONE = 0 };

enum CUfunction_attribute : int {
  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
};

enum CUjit_option : int {
  CU_JIT_ERROR_LOG_BUFFER = 5,
  CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,
};

enum CUlaunchAttributeID : int {
  CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
};

struct CUlaunchAttribute {
  CUlaunchAttributeID id;
  union alignas(8) {
    char pad[64];
    int programmaticStreamSerializationAllowed;
  } value;
};

struct CUlaunchConfig {
  unsigned gridDimX, gridDimY, gridDimZ;
  unsigned blockDimX, blockDimY, blockDimZ;
  unsigned sharedMemBytes;
  CUstream hStream;
  CUlaunchAttribute *attrs;
  unsigned numAttrs;
};

// NOLINTBEGIN(readability-identifier-naming)
struct CUDA_KERNEL_NODE_PARAMS {
  CUfunction func;
  unsigned gridDimX, gridDimY, gridDimZ;
  unsigned blockDimX, blockDimY, blockDimZ;
  unsigned sharedMemBytes;
  void **kernelParams;
  void **extra;
  CUkernel kern;
  CUcontext ctx;
};

enum : unsigned char { CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC = 1 };
enum : unsigned char { CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC = 1 };

struct CUgraphEdgeData {
  unsigned char from_port, to_port, type, reserved[5];
};
// NOLINTEND(readability-identifier-naming)

struct alignas(128) CUtensorMap {
  uint64_t opaque[16];
};

enum CUtensorMapDataType : int {
  CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0,
  CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1
};
enum CUtensorMapInterleave : int { CU_TENSOR_MAP_INTERLEAVE_NONE = 0 };
enum CUtensorMapSwizzle : int {
  CU_TENSOR_MAP_SWIZZLE_NONE = 0,
  CU_TENSOR_MAP_SWIZZLE_32B = 1,
  CU_TENSOR_MAP_SWIZZLE_64B = 2,
  CU_TENSOR_MAP_SWIZZLE_128B = 3
};
enum CUtensorMapL2promotion : int { CU_TENSOR_MAP_L2_PROMOTION_L2_256B = 3 };
enum CUtensorMapFloatOOBfill : int { CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0 };

/// X(name, suffix, parameters...) for each function. The suffix is the one that
/// cuda.h's macros add to the symbol.
#define MOE_CUDA_DRIVER_FUNCTIONS(X)                                           \
  X(cuInit, "", unsigned flags)                                                \
  X(cuDriverGetVersion, "", int *version)                                      \
  X(cuGetErrorString, "", CUresult error, const char **text)                   \
  X(cuDeviceGetCount, "", int *count)                                          \
  X(cuDeviceGet, "", CUdevice *device, int ordinal)                            \
  X(cuDeviceGetName, "", char *name, int size, CUdevice device)                \
  X(cuDeviceGetAttribute, "", int *value, CUdevice_attribute attribute,        \
    CUdevice device)                                                           \
  X(cuDeviceGetPCIBusId, "", char *id, int size, CUdevice device)              \
  X(cuDevicePrimaryCtxRetain, "", CUcontext *context, CUdevice device)         \
  X(cuDevicePrimaryCtxRelease, "_v2", CUdevice device)                         \
  X(cuCtxGetCurrent, "", CUcontext *context)                                   \
  X(cuCtxGetDevice, "", CUdevice *device)                                      \
  X(cuCtxPushCurrent, "_v2", CUcontext context)                                \
  X(cuCtxPopCurrent, "_v2", CUcontext *context)                                \
  X(cuCtxSynchronize, "", void)                                                \
  X(cuMemAlloc, "_v2", CUdeviceptr *buffer, size_t bytes)                      \
  X(cuMemFree, "_v2", CUdeviceptr buffer)                                      \
  X(cuMemsetD8, "_v2", CUdeviceptr target, unsigned char value, size_t bytes)  \
  X(cuMemcpyHtoD, "_v2", CUdeviceptr target, const void *source, size_t bytes) \
  X(cuMemcpyDtoH, "_v2", void *target, CUdeviceptr source, size_t bytes)       \
  X(cuStreamCreate, "", CUstream *stream, unsigned flags)                      \
  X(cuStreamCreateWithPriority, "", CUstream *stream, unsigned flags,          \
    int priority)                                                              \
  X(cuStreamGetPriority, "", CUstream stream, int *priority)                   \
  X(cuStreamDestroy, "_v2", CUstream stream)                                   \
  X(cuStreamWaitEvent, "", CUstream stream, CUevent event, unsigned flags)     \
  X(cuStreamGetCaptureInfo, "_v3", CUstream stream,                            \
    CUstreamCaptureStatus *status, uint64_t *id, CUgraph *graph, void **nodes, \
    void **edges, size_t *numNodes)                                            \
  X(cuStreamBeginCapture, "_v2", CUstream stream, CUstreamCaptureMode mode)    \
  X(cuStreamEndCapture, "", CUstream stream, CUgraph *graph)                   \
  X(cuStreamIsCapturing, "", CUstream stream, CUstreamCaptureStatus *status)   \
  X(cuStreamSynchronize, "", CUstream stream)                                  \
  X(cuStreamGetId, "", CUstream stream, unsigned long long *id)                \
  X(cuStreamGetCtx, "", CUstream stream, CUcontext *context)                   \
  X(cuThreadExchangeStreamCaptureMode, "", CUstreamCaptureMode *mode)          \
  X(cuGraphCreate, "", CUgraph *graph, unsigned flags)                         \
  X(cuGraphAddKernelNode, "_v2", CUgraphNode *node, CUgraph graph,             \
    const CUgraphNode *dependencies, size_t numDependencies,                   \
    const CUDA_KERNEL_NODE_PARAMS *kernel)                                     \
  X(cuGraphAddDependencies, "_v2", CUgraph graph, const CUgraphNode *from,     \
    const CUgraphNode *to, const CUgraphEdgeData *edges, size_t numEdges)      \
  X(cuGraphExecKernelNodeSetParams, "_v2", CUgraphExec executable,             \
    CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *kernel)                   \
  X(cuGraphInstantiateWithFlags, "", CUgraphExec *executable, CUgraph graph,   \
    unsigned long long flags)                                                  \
  X(cuGraphLaunch, "", CUgraphExec executable, CUstream stream)                \
  X(cuGraphExecDestroy, "", CUgraphExec executable)                            \
  X(cuGraphDestroy, "", CUgraph graph)                                         \
  X(cuEventCreate, "", CUevent *event, unsigned flags)                         \
  X(cuEventRecord, "", CUevent event, CUstream stream)                         \
  X(cuEventElapsedTime, "", float *milliseconds, CUevent start, CUevent end)   \
  X(cuEventDestroy, "_v2", CUevent event)                                      \
  X(cuModuleLoadDataEx, "", CUmodule *module, const void *image,               \
    unsigned numOptions, CUjit_option *options, void **values)                 \
  X(cuModuleUnload, "", CUmodule module)                                       \
  X(cuModuleGetFunction, "", CUfunction *function, CUmodule module,            \
    const char *name)                                                          \
  X(cuFuncSetAttribute, "", CUfunction function,                               \
    CUfunction_attribute attribute, int value)                                 \
  X(cuMemcpyDtoDAsync, "_v2", CUdeviceptr target, CUdeviceptr source,          \
    size_t bytes, CUstream stream)                                             \
  X(cuMemcpyDtoHAsync, "_v2", void *target, CUdeviceptr source, size_t bytes,  \
    CUstream stream)                                                           \
  X(cuLaunchKernelEx, "", const CUlaunchConfig *config, CUfunction function,   \
    void **parameters, void **extra)                                           \
  X(cuTensorMapEncodeTiled, "", CUtensorMap *map, CUtensorMapDataType type,    \
    uint32_t rank, void *base, const uint64_t *sizes,                          \
    const uint64_t *byteStrides, const uint32_t *box,                          \
    const uint32_t *elementStrides, CUtensorMapInterleave interleave,          \
    CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,              \
    CUtensorMapFloatOOBfill fill)

struct Driver {
#define MOE_DECLARE(name, suffix, ...) CUresult (*name)(__VA_ARGS__) = nullptr;
  MOE_CUDA_DRIVER_FUNCTIONS(MOE_DECLARE)
#undef MOE_DECLARE

  /// Finds every function. Returns null, or the loader's reason why it cannot.
  /// The driver stays loaded for good, since it owns threads.
  [[nodiscard]] const char *load() {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
      return dlerror();
#define MOE_LOAD(name, suffix, ...)                                            \
  name = reinterpret_cast<decltype(name)>(dlsym(library, #name suffix));       \
  if (!name)                                                                   \
    return "libcuda.so.1 is too old to have " #name suffix;
    MOE_CUDA_DRIVER_FUNCTIONS(MOE_LOAD)
#undef MOE_LOAD
    return nullptr;
  }

  const char *describe(CUresult result) const {
    const char *text = nullptr;
    cuGetErrorString(result, &text);
    return text ? text : "unknown error";
  }
};

} // namespace moe::cuda

#endif // MOE_RUNTIME_CUDADRIVER_H
