moe_add_library(MoeToMoeGPU
  MoeToMoeGPU.cpp
  LINK MoeGPUDialect MoeGPUUtils MoeCodegenTargets)
