moe_add_library(MoeHopperToNVVM
  FastMath.cpp
  Finalize.cpp
  HopperToNVVM.cpp
  Loads.cpp
  Lowering.cpp
  Mma.cpp
  PackedMma.cpp
  Preconditions.cpp
  Quantize.cpp
  ScaledMma.cpp
  Store.cpp
  Synchronization.cpp
  Wgmma.cpp
  LINK MoeCodegenCommon MoeGPUDialect)
