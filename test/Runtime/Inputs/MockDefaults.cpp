//===- MockDefaults.cpp - The functions that no library may call ----------===//

#include "moe/Runtime/CudaDriver.h"

#include <stdlib.h>

// MockDriver.cpp overrides the rest.
#define DEFINE(name, suffix, ...)                                              \
  void name() asm(#name suffix);                                               \
  [[gnu::weak]] void name() { abort(); }
MOE_CUDA_DRIVER_FUNCTIONS(DEFINE)
