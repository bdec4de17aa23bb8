moe_add_library(MoeGPUUtils
  Destinations.cpp
  KernelBuilder.cpp)
