// Stands in for libcuda.so.1 in what moe-run and the Python package call. The
// host cannot dereference its pointers, work on the stream waits until the host
// synchronizes, and each launch of a graph takes 25 microseconds by its clock.

#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kOutOfMemory = 2, kMajorCapability = 75, kMaxCopies = 1024 };
static const uintptr_t kDeviceBit = (uintptr_t)1 << 62;

typedef struct {
  struct {
    uintptr_t target, source;
    size_t size;
  } copies[kMaxCopies];
  int count;
} Queue;

static Queue pending;
static Queue *capture;
static float milliseconds;
static int isCurrent;
static int liveObjects;

static void *toHost(uintptr_t pointer) {
  assert(isCurrent && (pointer & kDeviceBit));
  return (void *)(pointer & ~kDeviceBit);
}

static int acquire(void **object, size_t size) {
  assert(isCurrent && size > 0);
  *object = calloc(1, size);
  ++liveObjects;
  return 0;
}

static int release(void *object) {
  assert(isCurrent && object);
  free(object);
  --liveObjects;
  return 0;
}

static void execute(const Queue *queue) {
  for (int i = 0; i < queue->count; ++i)
    memmove(toHost(queue->copies[i].target), toHost(queue->copies[i].source),
            queue->copies[i].size);
}

int cuInit(unsigned flags) { return 0; }
int cuGetErrorString(int error, const char **text) {
  *text = error == kOutOfMemory ? "out of memory" : NULL;
  return 0;
}
int cuDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return 0;
}
int cuDeviceGetCount(int *count) {
  *count = 3;
  return 0;
}
// Only device 2 has the compute capability 9.0.
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = attribute == kMajorCapability ? 7 + device : 0;
  return 0;
}
int cuDeviceGetPCIBusId(char *id, int size, int device) {
  snprintf(id, size, "0000:%02x:00.0", device);
  return 0;
}
int cuDevicePrimaryCtxRetain(void **context, int device) {
  fprintf(stderr, "driver: retained device %d\n", device);
  *context = &isCurrent;
  return 0;
}
int cuDevicePrimaryCtxRelease_v2(int device) {
  fprintf(stderr, "driver: released with %d objects\n", liveObjects);
  return 0;
}
int cuCtxPushCurrent_v2(void *context) {
  isCurrent = context == &isCurrent;
  return 0;
}
int cuCtxPopCurrent_v2(void **context) {
  isCurrent = 0;
  return 0;
}
int cuCtxSynchronize(void) {
  assert(!capture);
  execute(&pending);
  pending.count = 0;
  return 0;
}

int cuMemAlloc_v2(uintptr_t *pointer, size_t size) {
  if (getenv("DRIVER_IS_FULL"))
    return kOutOfMemory;
  void *memory = NULL;
  acquire(&memory, size);
  *pointer = (uintptr_t)memory | kDeviceBit;
  return 0;
}
int cuMemFree_v2(uintptr_t pointer) { return release(toHost(pointer)); }
int cuMemsetD8_v2(uintptr_t target, unsigned char value, size_t size) {
  memset(toHost(target), value, size);
  return 0;
}
int cuMemcpyHtoD_v2(uintptr_t target, const void *source, size_t size) {
  memcpy(toHost(target), source, size);
  return 0;
}
int cuMemcpyDtoH_v2(void *target, uintptr_t source, size_t size) {
  memcpy(target, toHost(source), size);
  return 0;
}
int cuMemcpy(uintptr_t target, uintptr_t source, size_t size) {
  return target & kDeviceBit ? cuMemcpyHtoD_v2(target, (void *)source, size)
                             : cuMemcpyDtoH_v2((void *)target, source, size);
}
int cuMemcpyDtoDAsync_v2(uintptr_t target, uintptr_t source, size_t size,
                         void *stream) {
  Queue *queue = capture ? capture : &pending;
  assert(stream || getenv("DRIVER_HAS_DEFAULT_STREAM"));
  assert(queue->count < kMaxCopies);
  queue->copies[queue->count].target = target;
  queue->copies[queue->count].source = source;
  queue->copies[queue->count++].size = size;
  return 0;
}

int cuStreamCreate(void **stream, unsigned flags) { return acquire(stream, 1); }
int cuStreamDestroy_v2(void *stream) { return release(stream); }
int cuStreamSynchronize(void *stream) { return cuCtxSynchronize(); }
int cuStreamBeginCapture_v2(void *stream, int mode) {
  return acquire((void **)&capture, sizeof(Queue));
}
int cuStreamEndCapture(void *stream, Queue **graph) {
  *graph = capture;
  capture = NULL;
  return 0;
}

int cuGraphInstantiateWithFlags(Queue **executable, const Queue *graph,
                                unsigned long long flags) {
  acquire((void **)executable, sizeof(Queue));
  **executable = *graph;
  return 0;
}
int cuGraphLaunch(const Queue *executable, void *stream) {
  execute(executable);
  milliseconds += 0.025F;
  return 0;
}
int cuGraphDestroy(void *graph) { return release(graph); }
int cuGraphExecDestroy(void *executable) { return release(executable); }

int cuEventCreate(void **event, unsigned flags) {
  return acquire(event, sizeof(float));
}
int cuEventDestroy_v2(void *event) { return release(event); }
int cuEventRecord(float *event, void *stream) {
  *event = milliseconds;
  return 0;
}
int cuEventElapsedTime(float *elapsed, const float *start, const float *end) {
  *elapsed = *end - *start;
  return 0;
}
