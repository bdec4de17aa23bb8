moe_add_library(MoeCodegenSM80
  Generator.cpp
  MainLoop.cpp
  Matmul.cpp
  Mma.cpp
  OuterProduct.cpp
  StageLoader.cpp
  TileLayout.cpp
  LINK MoeCodegenGPU MoeGPUUtils)
