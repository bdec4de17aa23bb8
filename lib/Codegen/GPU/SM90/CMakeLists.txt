moe_add_library(MoeCodegenSM90
  Candidates.cpp
  CostModel.cpp
  Matmul.cpp
  OuterProduct.cpp
  SpeculativePrefetch.cpp
  Weights.cpp
  LINK MoeCodegenGPU MoeGPUUtils MoeHopperDialect)
