//===- CUDADevice.cpp - Opens a GPU and loads the kernels -----------------===//

#include "CUDADevice.h"

#include "Ranks.h"
#include "moe/Runtime/Generated.h"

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

/// Returns the cubin or else the PTX, if either runs on that GPU.
static const char *findImage(const MoeGPUCode &code, int capability) {
  if (code.isPortable ? capability < code.capability
                      : capability != code.capability)
    return nullptr;
  return code.cubin && capability / 10 == code.capability / 10 ? code.cubin
                                                               : code.ptx;
}

static bool fits(const MoeGPUCode &code, int sharedBytes) {
  for (int32_t i = 0; i < code.kernelCount; ++i)
    if (code.kernels[i].sharedBytes > sharedBytes)
      return false;
  return true;
}

/// Takes the newest variant that the GPU can run.
static MoeStatus selectVariant(Device &device, int ordinal,
                               const MoeVariant *forced, int sharedBytes) {
  int capability = device.capability;
  const MoeVariant *oldest = moeVariants, *tooLarge = nullptr;
  for (int32_t i = 0; i < moeVariantCount; ++i) {
    if (forced && forced != &moeVariants[i])
      continue;
    oldest = device.variant = &moeVariants[i];
    if (!findImage(oldest->gpu, capability))
      continue;
    if (fits(oldest->gpu, sharedBytes))
      return MOE_SUCCESS;
    tooLarge = oldest;
  }
  char name[256] = "unnamed";
  device.driver.cuDeviceGetName(name, sizeof(name), device.handle);
  if (tooLarge)
    return fail(
        MOE_UNSUPPORTED_DEVICE,
        "device %d (%s) has %d KiB of shared memory for a block, but the "
        "kernels for %s need more; compile for its own target",
        ordinal, name, sharedBytes / 1024, tooLarge->name);
  const MoeGPUCode &code = oldest->gpu;
  return fail(
      MOE_UNSUPPORTED_DEVICE,
      "device %d (%s) has compute capability %d.%d, but %s needs %d.%d%s",
      ordinal, name, capability / 10, capability % 10,
      moeVariantCount > 1 ? oldest->name : "this library", code.capability / 10,
      code.capability % 10, code.isPortable ? " or later" : "");
}

static MoeStatus selectDevice(Device &device, int ordinal,
                              const MoeVariant *forced) {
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
  int sharedBytes = 0;
  MOE_RETURN_IF_FAILED(
      query(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
  MOE_RETURN_IF_FAILED(
      query(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  MOE_RETURN_IF_FAILED(query(
      sharedBytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  device.capability = 10 * major + minor;
  MOE_RETURN_IF_FAILED(selectVariant(device, ordinal, forced, sharedBytes));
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
      &module, findImage(device.variant->gpu, device.capability), 2, options,
      values);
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

static MoeStatus initialize(Device &device, int ordinal,
                            const MoeVariant *forced) {
  MOE_RETURN_IF_FAILED(startDriver(device));
  MOE_RETURN_IF_FAILED(selectDevice(device, ordinal, forced));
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
                                     const MoeVariant *forced,
                                     Device *&device) {
  device = static_cast<Device *>(calloc(1, sizeof(Device)));
  if (!device)
    return fail(MOE_OUT_OF_RESOURCES, "out of host memory");
  MoeStatus status = initialize(*device, options.device, forced);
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
