moe_add_library(MoeLinalgToMoeGPU
  Elements.cpp
  LinalgToMoeGPU.cpp
  RowKernel.cpp
  LINK MoeAnalysis MoeGPUDialect MoeGPUUtils)
