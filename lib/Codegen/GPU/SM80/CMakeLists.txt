moe_add_library(MoeCodegenSM80
  Generator.cpp
  MainLoop.cpp
  Matmul.cpp
  StageLoader.cpp
  TileLayout.cpp
  LINK MoeCodegenGPU MoeGPUUtils)
