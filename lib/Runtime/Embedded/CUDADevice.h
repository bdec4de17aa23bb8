//===- CUDADevice.h - The GPU's part of a context ---------------*- C++ -*-===//

#ifndef MOE_LIB_RUNTIME_EMBEDDED_CUDADEVICE_H
#define MOE_LIB_RUNTIME_EMBEDDED_CUDADEVICE_H

#include "Device.h"
#include "LaunchGraphs.h"
#include "SideStreams.h"
#include "moe/Runtime/CudaDriver.h"
#include "moe/Runtime/Generated.h"

namespace moe::library {

/// Only `sideStreams`, `isLikeOtherRanks` and `graphs` change between creation
/// and destruction.
struct Device {
  MoeStatus check(cuda::CUresult result, const char *action,
                  const char *subject = "") const {
    if (result == cuda::CUDA_SUCCESS)
      return MOE_SUCCESS;
    return fail(MOE_DEVICE_ERROR, "cannot %s%s: %s (CUDA error %d)", action,
                subject, driver.describe(result), result);
  }

  MoeStatus check(cuda::CUresult result, const StreamSet *set) const {
    if (result == cuda::CUDA_SUCCESS && !set)
      return fail(MOE_OUT_OF_RESOURCES, "out of host memory");
    return check(result, "set up side streams");
  }

  cuda::Driver driver;
  int driverVersion;
  cuda::CUdevice handle;
  int capability;
  int multiprocessors;
  cuda::CUcontext context;
  cuda::CUmodule module;
  const MoeVariant *variant;
  /// One for each of its kernels.
  cuda::CUfunction *functions;
  SideStreams sideStreams;
  /// Whether all ranks are known to have this variant and capability.
  bool isLikeOtherRanks;
  bool usesGraphs;
  LaunchGraphs graphs;
};

/// Runs `body` with the device's context current, and then restores the host's.
template <typename Body>
MoeStatus withContext(const Device &device, Body body) {
  const cuda::Driver &driver = device.driver;
  cuda::CUcontext current = nullptr;
  MOE_RETURN_IF_FAILED(device.check(driver.cuCtxGetCurrent(&current),
                                    "get the current context"));
  if (current == device.context)
    return body();
  MOE_RETURN_IF_FAILED(device.check(driver.cuCtxPushCurrent(device.context),
                                    "make the context current"));
  MoeStatus status = body();
  cuda::CUresult popped = driver.cuCtxPopCurrent(&current);
  return status ? status : device.check(popped, "restore the context");
}

} // namespace moe::library

#endif // MOE_LIB_RUNTIME_EMBEDDED_CUDADEVICE_H
