moe_add_library(MoeGPUUtils
  Destinations.cpp
  LINK MoeCodegenCommon MoeGPUDialect)
