//===- MockDriver.cpp - A libcuda.so.1 that prints its calls --------------===//
//
// MOCK_FAIL names a function that fails. MOCK_VERSION and MOCK_MAJOR describe
// the driver and the device. With MOCK_CURRENT, the context starts current.
// MOCK_CAPTURED names a stream that a graph is being captured from. With
// MOCK_QUERIES, it also prints the calls that change nothing. With
// MOCK_FOREIGN, streams belong to another context, which starts current on the
// device that the value names. Streams have the priority MOCK_PRIORITY.
//
//===----------------------------------------------------------------------===//

#include "moe/Runtime/CudaDriver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

using namespace moe::cuda;

static char primary, foreign;
static CUcontext streamContext =
    reinterpret_cast<CUcontext>(getenv("MOCK_FOREIGN") ? &foreign : &primary);
static CUcontext current =
    getenv("MOCK_CURRENT") || getenv("MOCK_FOREIGN") ? streamContext : nullptr;
static CUcontext pushedOver;

static int getSetting(const char *name, int fallback) {
  const char *text = getenv(name);
  return text ? static_cast<int>(strtol(text, nullptr, 10)) : fallback;
}

static CUresult finish(const char *function, bool needsContext = false) {
  const char *failing = getenv("MOCK_FAIL");
  bool fails =
      (failing && !strcmp(failing, function)) || (needsContext && !current);
  return fails ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION : CUDA_SUCCESS;
}

static void noteQuery(const char *function) {
  if (getenv("MOCK_QUERIES"))
    printf("query %s\n", function);
}

static CUstreamCaptureStatus getCaptureStatus(CUstream stream) {
  return static_cast<CUstreamCaptureStatus>(
      reinterpret_cast<intptr_t>(stream) == getSetting("MOCK_CAPTURED", -1));
}

/// Side streams are numbered from 0x100, and events from 0x200.
template <typename Handle>
static CUresult createHandle(Handle *handle, uintptr_t &next) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is only ever printed.
  *handle = reinterpret_cast<Handle>(next++);
  return current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

extern "C" {

// These give each function its symbol and its type.
#define DECLARE(name, suffix, ...) CUresult name(__VA_ARGS__) asm(#name suffix);
MOE_CUDA_DRIVER_FUNCTIONS(DECLARE)

CUresult cuInit(unsigned) { return finish(__func__); }

CUresult cuDriverGetVersion(int *version) {
  *version = getSetting("MOCK_VERSION", 13000);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char **text) {
  *text = "mock failure";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  *count = 2;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = 100 + ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice) {
  snprintf(name, size, "Mock");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute key, CUdevice) {
  noteQuery(__func__);
  *value = key == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? 132
           : key == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
               ? getSetting("MOCK_MAJOR", 9)
           : key == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
               ? getSetting("MOCK_SHARED_KIB", 227) * 1024
           : key == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
               ? getSetting("MOCK_MINOR", 0)
               : 0;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  printf("retain %d\n", device);
  *context = reinterpret_cast<CUcontext>(&primary);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  printf("release %d\n", device);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  noteQuery(__func__);
  *context = current;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return cuDeviceGet(device, getSetting("MOCK_FOREIGN", 0));
}

CUresult cuCtxPushCurrent(CUcontext context) {
  puts("push");
  pushedOver = current;
  current = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  puts("pop");
  *context = current;
  current = pushedOver;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
  const char *bytes = static_cast<const char *>(image);
  char chip[8] = "";
  const char *target = strstr(bytes, ".target ");
  if (target && sscanf(target, ".target %7s", chip) == 1)
    printf("load ptx %s\n", chip);
  else
    printf("load %s\n",
           strncmp(bytes, "\177ELF", 4) == 0 ? "cubin" : "garbage");
  if (count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER)
    snprintf(static_cast<char *>(values[0]),
             reinterpret_cast<size_t>(values[1]), "the JIT's log");
  *module = reinterpret_cast<CUmodule>(&primary);
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuModuleUnload(CUmodule) {
  puts("unload");
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *name) {
  noteQuery(__func__);
  *function = reinterpret_cast<CUfunction>(const_cast<char *>(name));
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute key,
                            int value) {
  printf("set %s %d=%d\n", reinterpret_cast<char *>(function), key, value);
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes,
                           CUstream stream) {
  printf("copy %zu bytes to %#llx from %#llx on %p\n", bytes, target, source,
         static_cast<void *>(stream));
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned, int priority) {
  static uintptr_t next = 0x100;
  if (priority)
    printf("create %#lx with priority %d\n", next, priority);
  return createHandle(stream, next);
}

CUresult cuStreamGetPriority(CUstream, int *priority) {
  *priority = getSetting("MOCK_PRIORITY", 0);
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuEventCreate(CUevent *event, unsigned) {
  static uintptr_t next = 0x200;
  return createHandle(event, next);
}

CUresult cuStreamDestroy(CUstream stream) {
  printf("destroy %p\n", static_cast<void *>(stream));
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  printf("destroy %p\n", static_cast<void *>(event));
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status,
                                uint64_t *id, CUgraph *, void **, void **,
                                size_t *) {
  noteQuery(__func__);
  *status = getCaptureStatus(stream);
  *id = 9;
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  printf("record %p on %p\n", static_cast<void *>(event),
         static_cast<void *>(stream));
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  printf("await %p on %p\n", static_cast<void *>(event),
         static_cast<void *>(stream));
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  noteQuery(__func__);
  *status = getCaptureStatus(stream);
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  noteQuery(__func__);
  *id = reinterpret_cast<uintptr_t>(stream);
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuStreamGetCtx(CUstream, CUcontext *context) {
  noteQuery(__func__);
  *context = streamContext;
  return finish(__func__);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  static CUstreamCaptureMode threadMode;
  CUstreamCaptureMode old = threadMode;
  threadMode = *mode;
  *mode = old;
  printf("mode %d\n", threadMode);
  return CUDA_SUCCESS;
}

/// Graphs are numbered from 0x300, like their executables, and nodes from
/// 0x400.
CUresult cuGraphCreate(CUgraph *graph, unsigned) {
  static uintptr_t next = 0x300;
  return createHandle(graph, next);
}

static void printNode(const char *action, CUgraphNode node,
                      const CUDA_KERNEL_NODE_PARAMS &kernel) {
  printf("%s %p %s grid=%u,%u,%u block=%u,%u,%u shared=%u\n", action,
         static_cast<void *>(node), reinterpret_cast<char *>(kernel.func),
         kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ, kernel.blockDimX,
         kernel.blockDimY, kernel.blockDimZ, kernel.sharedMemBytes);
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph, const CUgraphNode *,
                              size_t, const CUDA_KERNEL_NODE_PARAMS *kernel) {
  static uintptr_t next = 0x400;
  createHandle(node, next);
  printNode("add", *node, *kernel);
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode *from,
                                const CUgraphNode *to,
                                const CUgraphEdgeData *edge, size_t) {
  printf("edge %p to %p ports=%d,%d type=%d\n", static_cast<void *>(*from),
         static_cast<void *>(*to), edge->from_port, edge->to_port, edge->type);
  return finish(__func__);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long) {
  printf("instantiate %p\n", static_cast<void *>(graph));
  *executable = reinterpret_cast<CUgraphExec>(graph);
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *kernel) {
  printNode("update", node, *kernel);
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  printf("graph %p on %p\n", static_cast<void *>(executable),
         static_cast<void *>(stream));
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  printf("destroy executable %p\n", static_cast<void *>(executable));
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  printf("destroy graph %p\n", static_cast<void *>(graph));
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function,
                          void **parameters, void **) {
  printf("launch %s(%s) grid=%u,%u,%u block=%u,%u,%u shared=%u on %p",
         reinterpret_cast<char *>(function), static_cast<char *>(parameters[0]),
         config->gridDimX, config->gridDimY, config->gridDimZ,
         config->blockDimX, config->blockDimY, config->blockDimZ,
         config->sharedMemBytes, static_cast<void *>(config->hStream));
  for (unsigned i = 0; i < config->numAttrs; ++i)
    printf(" %d=%d", config->attrs[i].id,
           config->attrs[i].value.programmaticStreamSerializationAllowed);
  puts("");
  return finish(__func__, /*needsContext=*/true);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type,
                                uint32_t rank, void *base,
                                const uint64_t *sizes, const uint64_t *strides,
                                const uint32_t *box, const uint32_t *steps,
                                CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill) {
  printf(
      "map %p type=%d rank=%u sizes=%lu,%lu stride=%lu box=%u,%u steps=%u,%u "
      "modes=%d,%d,%d,%d\n",
      base, type, rank, sizes[0], sizes[1], strides[0], box[0], box[1],
      steps[0], steps[1], interleave, swizzle, promotion, fill);
  snprintf(reinterpret_cast<char *>(map), sizeof(*map), "the map");
  return finish(__func__, /*needsContext=*/true);
}
}
