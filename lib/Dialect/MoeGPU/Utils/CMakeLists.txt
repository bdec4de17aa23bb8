moe_add_library(MoeGPUUtils
  Destinations.cpp
  MatmulProblem.cpp
  LINK MoeCodegenCommon MoeGPUDialect)
