moe_add_library(MoeGPUToNVVM
  FastMath.cpp
  Finalize.cpp
  Loads.cpp
  Lowering.cpp
  Mma.cpp
  MoeGPUToNVVM.cpp
  Store.cpp
  Synchronization.cpp
  LINK MoeGPUDialect MoeGPUUtils MoeUtils)
