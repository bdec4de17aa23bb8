// Lets a C++ host of XLA run a layer that it links, as the library "layer".

#include "moe-c/Xla.h"
#include "xla/ffi/api/ffi.h"

// The layer's header declares this too.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const MoeLibrary *layer_get_library();

/// `api` is `XLA_FFI_GetApi()`. Returns null, or else what has failed.
extern "C" const char *registerLayer(const XLA_FFI_Api *api) {
  XLA_FFI_Handler_Bundle cpu = {};
  cpu.execute = moe_xla_execute_cpu;
  XLA_FFI_Handler_Bundle cuda = {};
  cuda.initialize = moe_xla_initialize_cuda;
  cuda.execute = moe_xla_execute_cuda;
  if (xla::ffi::Ffi::RegisterStaticHandler(api, MOE_XLA_TARGET, "Host", cpu) ||
      xla::ffi::Ffi::RegisterStaticHandler(api, MOE_XLA_TARGET, "CUDA", cuda))
    return "XLA has refused the handlers";
  return moe_xla_add_library("layer", layer_get_library());
}
