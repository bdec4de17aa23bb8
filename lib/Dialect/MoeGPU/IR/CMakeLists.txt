moe_add_library(MoeGPUDialect
  KernelOperands.cpp
  MoeGPUDialect.cpp
  MoeGPUOps.cpp
  SharedLayout.cpp
  LINK MoeDialect)
