//===- CudaDevice.cpp - A GPU, through the CUDA driver --------------------===//

#include "Device.h"

#include "moe/Runtime/CudaDriver.h"
#include "moe/Runtime/Host/Library.h"
#include "llvm/ADT/Twine.h"
#include "llvm/ADT/bit.h"
#include "llvm/Support/FormatVariadic.h"

#include <cstdlib>
#include <optional>
#include <vector>

using namespace llvm;
using namespace ::moe::cuda;
using namespace mlir::moe;

/// Calls the driver, and returns from the enclosing function if that fails.
#define MOE_CUDA_TRY(function, ...)                                            \
  if (Error error = check(driver.function(__VA_ARGS__), #function))            \
  return error

namespace {
/// Makes the device's primary context, which libraries use too, current on this
/// thread for as long as it lives.
class CudaDevice final : public Device {
public:
  CudaDevice() = default;
  CudaDevice(const CudaDevice &) = delete;
  CudaDevice &operator=(const CudaDevice &) = delete;
  ~CudaDevice() override;

  Error open(int ordinal);

  Expected<char *> allocate(size_t size) override;
  Error fill(char *target, uint8_t value, size_t size) override;
  Error upload(char *target, StringRef bytes) override;
  Error download(char *target, const char *source, size_t size) override;
  Expected<Communicators> connect(const Ranks &ranks,
                                  const MoeMesh &mesh) override;
  void *getStream() const override { return stream; }
  Error run(const Work &work) override;
  Error record(const Work &work) override;
  Expected<double> replay(int count) override;
  bool isUncaptured() const override { return uncaptured != nullptr; }

private:
  Error check(CUresult result, const Twine &action) const {
    if (result == CUDA_SUCCESS)
      return Error::success();
    return createStringError(action + " failed: " + driver.describe(result));
  }

  /// A kernel's fault shows here. Fills and uploads may also return early.
  Error wait() const {
    return check(driver.cuCtxSynchronize(), "the work on the GPU");
  }

  Driver driver;
  CUdevice device = 0;
  CUcontext context = nullptr;
  bool isCurrent = false;
  CUstream stream = nullptr;
  CUevent start = nullptr;
  CUevent end = nullptr;
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  /// Recorded work that no graph can hold.
  Work uncaptured;
  std::optional<NcclCommunicators> nccl;
  std::vector<CUdeviceptr> buffers;
};
} // namespace

Error CudaDevice::open(int ordinal) {
  if (const char *reason = driver.load())
    return createStringError(Twine("cannot load the CUDA driver: ") + reason);
  MOE_CUDA_TRY(cuInit, 0);
  MOE_CUDA_TRY(cuDeviceGet, &device, ordinal);
  MOE_CUDA_TRY(cuDevicePrimaryCtxRetain, &context, device);
  MOE_CUDA_TRY(cuCtxPushCurrent, context);
  isCurrent = true;
  MOE_CUDA_TRY(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  MOE_CUDA_TRY(cuEventCreate, &start, CU_EVENT_DEFAULT);
  MOE_CUDA_TRY(cuEventCreate, &end, CU_EVENT_DEFAULT);
  return Error::success();
}

CudaDevice::~CudaDevice() {
  if (executable)
    driver.cuGraphExecDestroy(executable);
  if (graph)
    driver.cuGraphDestroy(graph);
  nccl.reset();
  for (CUevent event : {start, end})
    if (event)
      driver.cuEventDestroy(event);
  if (stream)
    driver.cuStreamDestroy(stream);
  for (CUdeviceptr buffer : buffers)
    driver.cuMemFree(buffer);
  if (isCurrent) {
    CUcontext popped = nullptr;
    driver.cuCtxPopCurrent(&popped);
  }
  if (context)
    driver.cuDevicePrimaryCtxRelease(device);
}

Expected<char *> CudaDevice::allocate(size_t size) {
  if (size == 0)
    return nullptr;
  CUdeviceptr buffer = 0;
  if (Error error = check(driver.cuMemAlloc(&buffer, size),
                          "allocating " + Twine(size) + " bytes on the GPU"))
    return error;
  buffers.push_back(buffer);
  return bit_cast<char *>(buffer);
}

Error CudaDevice::fill(char *target, uint8_t value, size_t size) {
  if (size == 0)
    return Error::success();
  MOE_CUDA_TRY(cuMemsetD8, bit_cast<CUdeviceptr>(target), value, size);
  return wait();
}

Error CudaDevice::upload(char *target, StringRef bytes) {
  if (bytes.empty())
    return Error::success();
  MOE_CUDA_TRY(cuMemcpyHtoD, bit_cast<CUdeviceptr>(target), bytes.data(),
               bytes.size());
  return wait();
}

Error CudaDevice::download(char *target, const char *source, size_t size) {
  if (size == 0)
    return Error::success();
  MOE_CUDA_TRY(cuMemcpyDtoH, target, bit_cast<CUdeviceptr>(source), size);
  return Error::success();
}

/// NCCL refuses two ranks on one GPU, unless it takes them for two hosts. The
/// user's own settings win.
static void allowSharedDevices(const Ranks &ranks, StringRef busId) {
  std::string device = (ranks.getHost() + " " + busId).str();
  if (ranks.findAlike(device).size() == 1)
    return;
  std::string host = formatv("{0}-rank-{1}", ranks.getHost(), ranks.getIndex());
  setenv("NCCL_HOSTID", host.c_str(), /*overwrite=*/0);
}

Expected<Communicators> CudaDevice::connect(const Ranks &ranks,
                                            const MoeMesh &mesh) {
  char busId[32] = "";
  MOE_CUDA_TRY(cuDeviceGetPCIBusId, busId, sizeof(busId), device);
  allowSharedDevices(ranks, busId);
  if (ranks.getLocalCount() == ranks.getCount())
    setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  NcclCommunicators &own = nccl.emplace(mesh, ranks.getIndex());
  Expected<NcclCommunicators::Ids> ids = own.makeIds();
  if (!ids)
    return ids.takeError();
  return own.connect(ranks.allGather(*ids));
}

Error CudaDevice::run(const Work &work) {
  // Work that fails may have queued some of its kernels.
  Error error = work();
  return joinErrors(std::move(error), wait());
}

Error CudaDevice::record(const Work &work) {
  // The global mode would also restrict NCCL's threads.
  MOE_CUDA_TRY(cuStreamBeginCapture, stream,
               CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  // The capture must end even if the work fails.
  Error failure = work();
  CUresult ended = driver.cuStreamEndCapture(stream, &graph);
  if (failure.isA<NotCapturableError>()) {
    consumeError(std::move(failure));
    uncaptured = work;
    return Error::success();
  }
  if (Error error =
          joinErrors(std::move(failure), check(ended, "cuStreamEndCapture")))
    return error;
  MOE_CUDA_TRY(cuGraphInstantiateWithFlags, &executable, graph, 0);
  return Error::success();
}

Expected<double> CudaDevice::replay(int count) {
  MOE_CUDA_TRY(cuEventRecord, start, stream);
  for (int i = 0; i < count; ++i) {
    if (Error error = uncaptured
                          ? uncaptured()
                          : check(driver.cuGraphLaunch(executable, stream),
                                  "cuGraphLaunch"))
      return error;
  }
  MOE_CUDA_TRY(cuEventRecord, end, stream);
  if (Error error = wait())
    return error;
  float milliseconds = 0;
  MOE_CUDA_TRY(cuEventElapsedTime, &milliseconds, start, end);
  return milliseconds * 1e-3;
}

Expected<std::unique_ptr<Device>> mlir::moe::createCudaDevice(int ordinal) {
  auto device = std::make_unique<CudaDevice>();
  if (Error error = device->open(ordinal))
    return error;
  return device;
}

int mlir::moe::countCudaDevices() {
  Driver driver;
  int count = 0;
  if (driver.load() || driver.cuInit(0) || driver.cuDeviceGetCount(&count))
    return 0;
  return count;
}
