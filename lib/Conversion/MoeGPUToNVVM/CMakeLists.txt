moe_add_library(MoeGPUToNVVM
  FastMath.cpp
  Finalize.cpp
  Loads.cpp
  Lowering.cpp
  Mma.cpp
  MoeGPUToNVVM.cpp
  PackedMma.cpp
  Preconditions.cpp
  Quantize.cpp
  ScaledMma.cpp
  Store.cpp
  Synchronization.cpp
  Wgmma.cpp
  LINK MoeGPUDialect MoeGPUUtils MoeUtils)
