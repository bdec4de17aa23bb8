moe_add_library(MoeHopperDialect
  HopperDialect.cpp
  HopperOps.cpp
  Protocol.cpp
  SharedLayout.cpp
  LINK MoeGPUDialect)
