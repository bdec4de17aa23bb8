moe_add_library(MoeCodegenGPU
  BuildKernels.cpp
  Order.cpp
  OuterTiles.cpp
  OutlineKernels.cpp
  Route.cpp
  Rowwise.cpp
  TileWalk.cpp
  LINK MoeCodegenCommon MoeGPUDialect)

add_subdirectory(SM80)
add_subdirectory(SM90)
