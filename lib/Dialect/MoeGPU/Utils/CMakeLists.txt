moe_add_library(MoeGPUUtils
  KernelBuilder.cpp)
