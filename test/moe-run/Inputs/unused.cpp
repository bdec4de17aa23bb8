// Gives driver.c and nccl.c the functions that moe-run finds but must never
// call.

#include "moe/Runtime/CudaDriver.h"
#include "moe/Runtime/Nccl.h"

#define MOE_DEFINE(name, suffix, ...)                                          \
  [[gnu::weak]] void name() asm(#name suffix);                                 \
  void name() { __builtin_trap(); }
MOE_CUDA_DRIVER_FUNCTIONS(MOE_DEFINE)

#define MOE_DEFINE_NCCL(result, name, ...) MOE_DEFINE(name, "")
MOE_NCCL_FUNCTIONS(MOE_DEFINE_NCCL)
