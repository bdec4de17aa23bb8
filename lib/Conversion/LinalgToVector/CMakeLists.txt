moe_add_library(MoeLinalgToVector
  DotProducts.cpp
  LinalgToVector.cpp
  ProductBody.cpp
  TileProducts.cpp
  LINK MoeCodegenCommon)
