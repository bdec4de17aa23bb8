// Gives driver.c the functions that moe-run finds but must never call.

#include "moe/Runtime/CudaDriver.h"

#define MOE_DEFINE(name, suffix, ...)                                          \
  [[gnu::weak]] void name() asm(#name suffix);                                 \
  void name() { __builtin_trap(); }
MOE_CUDA_DRIVER_FUNCTIONS(MOE_DEFINE)
