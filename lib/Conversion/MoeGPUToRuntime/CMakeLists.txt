moe_add_library(MoeGPUToRuntime
  MoeGPUToRuntime.cpp
  LINK MoeGPUDialect)
