moe_add_library(MoeCodegenGPU
  BuildKernels.cpp
  Counts.cpp
  Order.cpp
  OutlineKernels.cpp
  Route.cpp
  Rowwise.cpp
  SM90/Forecast.cpp
  SM90/Matmul.cpp
  SM90/Weights.cpp
  TileWalk.cpp
  LINK MoeCodegenCommon MoeGPUDialect)
