moe_add_library(MoeGPUToNVVM
  FastMath.cpp
  Finalize.cpp
  MoeGPUToNVVM.cpp
  LINK MoeCodegenCommon MoeGPUDialect)
