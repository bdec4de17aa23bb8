moe_add_library(MoeGPUDialect
  KernelOperands.cpp
  MatmulGenerator.cpp
  MoeGPUDialect.cpp
  MoeGPUOps.cpp
  Schedule.cpp
  LINK MoeDialect)
