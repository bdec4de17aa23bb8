moe_add_library(MoeGPUDialect
  MoeGPUDialect.cpp
  MoeGPUOps.cpp
  SharedLayout.cpp
  LINK MoeDialect)
