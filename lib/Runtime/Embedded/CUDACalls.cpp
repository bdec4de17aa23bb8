//===- CUDACalls.cpp - Queues generated kernels through the driver --------===//

#include "CUDADevice.h"
#include "Ranks.h"
#include "moe/Runtime/Generated.h"

#include <alloca.h>
#include <inttypes.h>
#include <string.h>

using namespace moe::cuda;
using namespace moe::library;

/// NCCL's kernels cannot start on a multiprocessor that a matmul fills.
constexpr int64_t kSparedMultiprocessors = 16;

namespace {
struct ActiveCall {
  Device &device;
  const Call &call;
  CUstream stream;
  /// The first failure.
  MoeStatus status = MOE_SUCCESS;
  StreamSet *side = nullptr;
  /// The number of `stream`, and a bit for each stream whose last step was to
  /// wait for an event.
  int32_t streamNumber = 0;
  uint32_t waitingStreams = 0;
  bool isBesideCollective = false;
  /// With either, nothing is queued: launches are only listed, or they are set
  /// in a graph. A failure then means only that the call takes no graph.
  LaunchSequence *listing = nullptr;
  LaunchGraph *graph = nullptr;
};
} // namespace

static thread_local ActiveCall *activeCall;

/// Ends a listing or the filling of a graph. No caller sees it.
constexpr MoeStatus kTakesNoGraph = MOE_DEVICE_ERROR;

/// Checks that all ranks compute alike. That waits for the device, so only a
/// context's first call does it.
static MoeStatus compareWithRanks(ActiveCall &active) {
  constexpr int64_t kPerVariant = 1 << 16;
  Device &device = active.device;
  size_t bytes = moe::countRanks(moeMesh) * sizeof(int64_t);
  auto *all = static_cast<int64_t *>(alloca(bytes));
  auto *words = static_cast<int64_t *>(active.call.buffers[moeTensorCount]);
  int64_t own =
      (device.variant - moeVariants) * kPerVariant + device.capability;
  // Earlier work on the stream may still use the workspace.
  moeCopyToHost(all, words, /*bytes=*/1);
  MOE_RETURN_IF_FAILED(active.status);
  MOE_RETURN_IF_FAILED(
      device.check(device.driver.cuMemcpyHtoD(
                       reinterpret_cast<CUdeviceptr>(words + moeGetRank()),
                       &own, sizeof(own)),
                   "copy to the device"));
  MOE_RETURN_IF_FAILED(device.check(device.driver.cuStreamSynchronize(nullptr),
                                    "wait for a copy"));
  gatherFromRanks(words);
  moeCopyToHost(all, words, bytes);
  MOE_RETURN_IF_FAILED(active.status);
  for (int32_t rank = 0; rank < moe::countRanks(moeMesh); ++rank)
    if (all[rank] != own)
      return fail(
          MOE_UNSUPPORTED_DEVICE,
          "this rank runs %s on compute capability %d.%d, but rank %d has "
          "another variant or GPU, and would route some of the same tokens "
          "differently",
          device.variant->name, device.capability / 10, device.capability % 10,
          rank);
  __atomic_store_n(&device.isLikeOtherRanks, true, __ATOMIC_RELAXED);
  return MOE_SUCCESS;
}

static MoeStatus runEntry(ActiveCall &active) {
  activeCall = &active;
  if (mustShareVariant() &&
      !__atomic_load_n(&active.device.isLikeOtherRanks, __ATOMIC_RELAXED))
    active.status = compareWithRanks(active);
  active.device.variant->forward(active.call.numTokens, active.call.buffers);
  activeCall = nullptr;
  return active.status;
}

static bool isOutsideCapture(const Driver &driver, CUstream stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver.cuStreamIsCapturing(stream, &capture) == CUDA_SUCCESS &&
         capture == CU_STREAM_CAPTURE_STATUS_NONE;
}

/// Our kernels, events and side streams belong to the primary context.
static MoeStatus checkStream(const Device &device, CUstream stream) {
  const Driver &driver = device.driver;
  CUcontext context = nullptr;
  if (reinterpret_cast<uintptr_t>(stream) > kLastDefaultStream) {
    MOE_RETURN_IF_FAILED(device.check(driver.cuStreamGetCtx(stream, &context),
                                      "query the stream"));
    if (context == device.context)
      return MOE_SUCCESS;
    return fail(
        MOE_INVALID_ARGUMENT,
        "the stream belongs to another device, or to a green or user-made CUDA "
        "context, but the library runs in its device's primary context");
  }
  // A default stream is that of the caller's context, if that is on our device.
  CUdevice handle = device.handle;
  MOE_RETURN_IF_FAILED(device.check(driver.cuCtxGetCurrent(&context),
                                    "get the current context"));
  if (!context || context == device.context)
    return MOE_SUCCESS;
  MOE_RETURN_IF_FAILED(
      device.check(driver.cuCtxGetDevice(&handle), "get the current device"));
  if (handle != device.handle)
    return MOE_SUCCESS;
  return fail(MOE_INVALID_ARGUMENT,
              "the stream is the default one of a green or user-made CUDA "
              "context, but the library runs in its device's primary context");
}

/// Queues the whole call as one graph, or else nothing.
static bool launchAsGraph(Device &device, const Call &call) {
  const Driver &driver = device.driver;
  auto *stream = static_cast<CUstream>(call.stream);
  LaunchSequence sequence = {};
  ActiveCall listing = {device, call, stream};
  listing.listing = &sequence;
  if (runEntry(listing) != MOE_SUCCESS || sequence.count < kMinGraphLaunches ||
      !isOutsideCapture(driver, stream) ||
      driver.cuStreamGetId(stream, &sequence.stream) != CUDA_SUCCESS)
    return false;
  ActiveCall filling = {device, call, stream};
  filling.graph = device.graphs.borrow(sequence);

  // What the driver allocates must not spoil a capture on another stream.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (!filling.graph ||
      driver.cuThreadExchangeStreamCaptureMode(&mode) != CUDA_SUCCESS)
    return false;
  bool isQueued = runEntry(filling) == MOE_SUCCESS &&
                  filling.graph->launch(driver, stream) == CUDA_SUCCESS;
  driver.cuThreadExchangeStreamCaptureMode(&mode);
  if (isQueued)
    filling.graph->giveBack();
  return isQueued;
}

MoeStatus moe::library::runOnDevice(Device &device, const Call &call) {
  ActiveCall active = {device, call, static_cast<CUstream>(call.stream)};
  MOE_RETURN_IF_FAILED(checkStream(device, active.stream));
  return withContext(device, [&] {
    if (device.usesGraphs && launchAsGraph(device, call))
      return MOE_SUCCESS;
    if (device.variant->gpu.sideStreamCount > 0) {
      CUresult result =
          device.sideStreams.borrow(device.driver, active.stream, active.side);
      MOE_RETURN_IF_FAILED(device.check(result, active.side));
      // The call before has ended in waits.
      active.waitingStreams = 1;
    }
    runEntry(active);
    if (active.side)
      active.side->giveBack();
    return active.status;
  });
}

MoeStatus &moe::library::getCallStatus() { return activeCall->status; }

void *moe::library::getCurrentStream() { return activeCall->stream; }

int64_t moeGetMultiprocessors() {
  int64_t count = activeCall->device.multiprocessors;
  if (activeCall->isBesideCollective)
    count = count > 2 * kSparedMultiprocessors ? count - kSparedMultiprocessors
                                               : (count + 1) / 2;
  int64_t cap = activeCall->call.maxMultiprocessors;
  return cap > 0 && cap < count ? cap : count;
}

void moeUseStream(int32_t stream, int32_t isBesideCollective) {
  ActiveCall &call = *activeCall;
  call.stream = stream == 0 ? static_cast<CUstream>(call.call.stream)
                            : call.side->streams[stream - 1];
  call.streamNumber = stream;
  call.isBesideCollective = isBesideCollective;
}

void moeRecordEvent(int32_t event) {
  ActiveCall &call = *activeCall;
  CUresult result =
      call.device.driver.cuEventRecord(call.side->events[event], call.stream);
  if (call.status == MOE_SUCCESS)
    call.status = call.device.check(result, "record an event");
}

void moeAwaitEvent(int32_t event) {
  ActiveCall &call = *activeCall;
  CUresult result = call.device.driver.cuStreamWaitEvent(
      call.stream, call.side->events[event], /*flags=*/0);
  call.waitingStreams |= 1U << call.streamNumber;
  if (call.status == MOE_SUCCESS)
    call.status = call.device.check(result, "wait for an event");
}

void moeEncodeTensorMap(void *map, void *base, int32_t elementBytes,
                        int32_t rank, const uint64_t *sizes,
                        const uint64_t *byteStrides, const uint32_t *box) {
  ActiveCall &call = *activeCall;
  if (call.status != MOE_SUCCESS || call.listing)
    return;
  for (int32_t i = 0; i < rank; ++i) {
    if (sizes[i] == 0)
      return;
  }
  // The driver refuses a rank above 5, and a map that is not aligned.
  static constexpr uint32_t kElementStrides[5] = {1, 1, 1, 1, 1};
  CUtensorMapDataType type = elementBytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                               : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  // The enumerators count the doublings of an unswizzled line of 16 bytes.
  auto swizzle = static_cast<CUtensorMapSwizzle>(
      __builtin_ctz(box[0] * elementBytes / 16));
  CUtensorMap aligned;
  CUresult result = call.device.driver.cuTensorMapEncodeTiled(
      &aligned, type, rank, base, sizes, byteStrides, box, kElementStrides,
      CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  call.status = call.device.check(result, "encode a tensor map");
  memcpy(map, &aligned, sizeof(aligned));
}

static MoeStatus listLaunch(LaunchSequence &sequence, int32_t index) {
  if (sequence.count == kMaxGraphLaunches)
    return kTakesNoGraph;
  sequence.kernels[sequence.count++] = index;
  return MOE_SUCCESS;
}

static MoeStatus setInGraph(const ActiveCall &call, int32_t index,
                            unsigned blocks, void **parameters) {
  const MoeKernel &kernel = call.device.variant->gpu.kernels[index];
  CUDA_KERNEL_NODE_PARAMS node = {};
  node.func = call.device.functions[index];
  node.gridDimX = blocks;
  node.blockDimX = kernel.threads;
  node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1;
  node.sharedMemBytes = kernel.sharedBytes;
  node.kernelParams = parameters;
  return call.graph->setNext(call.device.driver, node) == CUDA_SUCCESS
             ? MOE_SUCCESS
             : kTakesNoGraph;
}

void moeLaunch(int32_t index, int64_t blocks, void **parameters) {
  ActiveCall &call = *activeCall;
  if (call.status != MOE_SUCCESS || blocks == 0)
    return;
  const MoeGPUCode &code = call.device.variant->gpu;
  const MoeKernel &kernel = code.kernels[index];
  if (blocks < 0 || blocks > INT32_MAX) {
    call.status =
        fail(MOE_DEVICE_ERROR,
             "cannot launch %s: it has %" PRId64 " blocks, but the limit is %d",
             kernel.name, blocks, INT32_MAX);
    return;
  }
  if (call.listing || call.graph) {
    call.status = call.listing ? listLaunch(*call.listing, index)
                               : setInGraph(call, index, blocks, parameters);
    return;
  }

  CUlaunchAttribute overlap = {};
  overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  overlap.value.programmaticStreamSerializationAllowed = 1;
  CUlaunchConfig config = {};
  config.gridDimX = blocks;
  config.blockDimX = kernel.threads;
  config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.sharedMemBytes = kernel.sharedBytes;
  config.hStream = call.stream;
  config.attrs = &overlap;
  // Only a kernel of the same stream may be overlapped, and in a graph the
  // attribute would apply to the awaited ones too.
  uint32_t streamBit = 1U << call.streamNumber;
  config.numAttrs =
      code.hasDependentLaunch && !(call.waitingStreams & streamBit);
  call.waitingStreams &= ~streamBit;
  CUresult result = call.device.driver.cuLaunchKernelEx(
      &config, call.device.functions[index], parameters, /*extra=*/nullptr);
  call.status = call.device.check(result, "launch ", kernel.name);
}

void moeCopy(void *target, const void *source, int64_t bytes) {
  ActiveCall &call = *activeCall;
  if (call.status != MOE_SUCCESS || bytes == 0)
    return;
  if (call.listing) {
    call.status = kTakesNoGraph;
    return;
  }
  CUresult result = call.device.driver.cuMemcpyDtoDAsync(
      reinterpret_cast<CUdeviceptr>(target),
      reinterpret_cast<CUdeviceptr>(source), bytes, call.stream);
  call.status = call.device.check(result, "queue a copy");
}

static MoeStatus copyToHost(const ActiveCall &call, void *target,
                            const void *source, int64_t bytes) {
  const Device &device = call.device;
  const Driver &driver = device.driver;
  // Waiting would spoil the capture, and the driver would not say why.
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  MOE_RETURN_IF_FAILED(device.check(
      driver.cuStreamIsCapturing(call.stream, &capture), "query the stream"));
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
    return fail(MOE_NOT_CAPTURABLE,
                "a call with this many tokens waits for the device, so it "
                "cannot be captured in a graph");
  MOE_RETURN_IF_FAILED(device.check(
      driver.cuMemcpyDtoHAsync(target, reinterpret_cast<CUdeviceptr>(source),
                               bytes, call.stream),
      "queue a copy to the host"));
  return device.check(driver.cuStreamSynchronize(call.stream),
                      "wait for the stream");
}

void moeCopyToHost(void *target, const void *source, int64_t bytes) {
  ActiveCall &call = *activeCall;
  if (bytes == 0)
    return;
  if (call.status == MOE_SUCCESS)
    call.status =
        call.listing ? kTakesNoGraph : copyToHost(call, target, source, bytes);
  if (call.status != MOE_SUCCESS)
    memset(target, 0, bytes);
}
