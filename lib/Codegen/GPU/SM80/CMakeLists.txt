moe_add_library(MoeCodegenSM80
  Generator.cpp
  MainLoop.cpp
  Matmul.cpp
  LINK MoeCodegenGPU MoeGPUUtils)
