//===- CUDADevice.cpp - Opens a GPU and loads the kernels -----------------===//

#include "CUDADevice.h"

#include "Ranks.h"
#include "moe/Runtime/Generated.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

using namespace moe::cuda;
using namespace moe::library;

/// CUDA 12.3 is the first that captures overlapping launches in a graph.
constexpr int kMinDriverVersion = 12030;

static int getMajor(int version) { return version / 1000; }
static int getMinor(int version) { return version % 1000 / 10; }

static MoeStatus startDriver(Device &device) {
  Driver &driver = device.driver;
  if (const char *reason = driver.load())
    return fail(MOE_UNSUPPORTED_DEVICE, "cannot load NVIDIA's driver: %s",
                reason);
  if (CUresult result = driver.cuInit(0))
    return fail(MOE_UNSUPPORTED_DEVICE,
                "cannot start NVIDIA's driver: %s (CUDA error %d)",
                driver.describe(result), result);
  int &version = device.driverVersion;
  MOE_RETURN_IF_FAILED(device.check(driver.cuDriverGetVersion(&version),
                                    "get the driver's version"));
  if (version < kMinDriverVersion)
    return fail(MOE_UNSUPPORTED_DEVICE,
                "the driver is for CUDA %d.%d, but this library needs %d.%d or "
                "later",
                getMajor(version), getMinor(version),
                getMajor(kMinDriverVersion), getMinor(kMinDriverVersion));
  return MOE_SUCCESS;
}

static MoeStatus selectVariant(Device &device, int ordinal, int capability) {
  char needed[128] = "";
  for (int32_t i = 0; i < moeVariantCount; ++i) {
    int own = moeVariants[i].gpu.capability;
    int last = moeVariants[i].gpu.lastCapability;
    if (own <= capability && capability <= last) {
      device.variant = &moeVariants[i];
      return MOE_SUCCESS;
    }
    size_t length = strlen(needed);
    snprintf(needed + length, sizeof(needed) - length, "%s%d.%d%s",
             i > 0 ? " or " : "", own / 10, own % 10,
             last == own         ? ""
             : last == INT32_MAX ? " or later"
                                 : " or a later minor version");
  }
  char name[256] = "unnamed";
  device.driver.cuDeviceGetName(name, sizeof(name), device.handle);
  return fail(MOE_UNSUPPORTED_DEVICE,
              "device %d (%s) has compute capability %d.%d, but this library "
              "needs %s",
              ordinal, name, capability / 10, capability % 10, needed);
}

static MoeStatus selectDevice(Device &device, int ordinal) {
  const Driver &driver = device.driver;
  int count = 0;
  MOE_RETURN_IF_FAILED(
      device.check(driver.cuDeviceGetCount(&count), "count the devices"));
  if (ordinal < 0 || ordinal >= count)
    return fail(MOE_UNSUPPORTED_DEVICE,
                "there is no device %d: the device count is %d", ordinal,
                count);
  MOE_RETURN_IF_FAILED(device.check(driver.cuDeviceGet(&device.handle, ordinal),
                                    "get the device"));

  auto query = [&](int &value, CUdevice_attribute attribute) {
    return device.check(
        driver.cuDeviceGetAttribute(&value, attribute, device.handle),
        "query the device");
  };
  int major = 0;
  int minor = 0;
  MOE_RETURN_IF_FAILED(
      query(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
  MOE_RETURN_IF_FAILED(
      query(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  MOE_RETURN_IF_FAILED(selectVariant(device, ordinal, 10 * major + minor));
  return query(device.multiprocessors,
               CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
}

static MoeStatus loadImage(Device &device) {
  char log[1536] = "";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER,
                            CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes it that way.
  void *values[] = {log, reinterpret_cast<void *>(sizeof(log) - 1)};
  CUmodule module = nullptr;
  CUresult result = device.driver.cuModuleLoadDataEx(
      &module, device.variant->gpu.image, 2, options, values);
  if (result == CUDA_SUCCESS) {
    device.module = module;
    return MOE_SUCCESS;
  }
  bool isUnsupported = result == CUDA_ERROR_INVALID_IMAGE ||
                       result == CUDA_ERROR_NO_BINARY_FOR_GPU ||
                       result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND ||
                       result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  return fail(isUnsupported ? MOE_UNSUPPORTED_DEVICE : MOE_DEVICE_ERROR,
              "the driver, for CUDA %d.%d, cannot load the kernels: %s (CUDA "
              "error %d)%s%s",
              getMajor(device.driverVersion), getMinor(device.driverVersion),
              device.driver.describe(result), result, *log ? "\n" : "", log);
}

static MoeStatus loadKernels(Device &device) {
  MOE_RETURN_IF_FAILED(loadImage(device));
  const Driver &driver = device.driver;
  const MoeGPUCode &code = device.variant->gpu;
  device.functions =
      static_cast<CUfunction *>(calloc(code.kernelCount, sizeof(CUfunction)));
  if (!device.functions && code.kernelCount > 0)
    return fail(MOE_OUT_OF_RESOURCES, "out of host memory");
  for (int32_t i = 0; i < code.kernelCount; ++i) {
    const MoeKernel &kernel = code.kernels[i];
    CUfunction &function = device.functions[i];
    MOE_RETURN_IF_FAILED(device.check(
        driver.cuModuleGetFunction(&function, device.module, kernel.name),
        "load the kernel ", kernel.name));
    MOE_RETURN_IF_FAILED(device.check(
        driver.cuFuncSetAttribute(
            function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            kernel.sharedBytes),
        "reserve shared memory for ", kernel.name));
  }
  return MOE_SUCCESS;
}

static MoeStatus createSideStreams(Device &device) {
  const MoeGPUCode &code = device.variant->gpu;
  if (code.sideStreamCount == 0)
    return MOE_SUCCESS;
  device.sideStreams.streamCount = code.sideStreamCount;
  device.sideStreams.eventCount = code.eventCount;
  StreamSet *set = nullptr;
  CUresult result = device.sideStreams.add(device.driver, /*priority=*/0, set);
  MOE_RETURN_IF_FAILED(device.check(result, set));
  set->giveBack();
  return MOE_SUCCESS;
}

static MoeStatus initialize(Device &device, int ordinal) {
  MOE_RETURN_IF_FAILED(startDriver(device));
  MOE_RETURN_IF_FAILED(selectDevice(device, ordinal));
  CUcontext context = nullptr;
  MOE_RETURN_IF_FAILED(device.check(
      device.driver.cuDevicePrimaryCtxRetain(&context, device.handle),
      "retain the device's primary context"));
  device.context = context;
  // Events and collectives are always queued at once, so no graph can list
  // them. A graph's edges are those of dependent launches.
  const MoeGPUCode &code = device.variant->gpu;
  const char *graphs = getenv("MOE_LAUNCH_GRAPHS");
  device.usesGraphs = code.hasDependentLaunch && code.sideStreamCount == 0 &&
                      !isSharded() && !(graphs && strcmp(graphs, "0") == 0);
  return withContext(device, [&] {
    MOE_RETURN_IF_FAILED(loadKernels(device));
    return createSideStreams(device);
  });
}

MoeStatus moe::library::createDevice(const MoeContextOptions &options,
                                     Device *&device) {
  device = static_cast<Device *>(calloc(1, sizeof(Device)));
  if (!device)
    return fail(MOE_OUT_OF_RESOURCES, "out of host memory");
  MoeStatus status = initialize(*device, options.device);
  if (status != MOE_SUCCESS)
    destroyDevice(device);
  return status;
}

void moe::library::destroyDevice(Device *device) {
  // Errors go unreported: the driver may be shutting down, and the last error
  // may be the one that is being cleaned up after.
  const Driver &driver = device->driver;
  if (device->module &&
      driver.cuCtxPushCurrent(device->context) == CUDA_SUCCESS) {
    device->sideStreams.clear(driver);
    device->graphs.clear(driver);
    driver.cuModuleUnload(device->module);
    CUcontext popped = nullptr;
    driver.cuCtxPopCurrent(&popped);
  }
  if (device->context)
    driver.cuDevicePrimaryCtxRelease(device->handle);
  free(static_cast<void *>(device->functions));
  free(device);
}
