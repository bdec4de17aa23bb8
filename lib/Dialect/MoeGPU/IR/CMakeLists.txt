moe_add_library(MoeGPUDialect
  KernelOperands.cpp
  MoeGPUDialect.cpp
  MoeGPUOps.cpp
  Schedule.cpp
  LINK MoeDialect)
