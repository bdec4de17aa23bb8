add_subdirectory(Common)
add_subdirectory(GPU)

moe_add_library(MoeCodegenTargets
  Targets.cpp
  LINK MoeCodegenSM80 MoeCodegenSM90)
