moe_add_library(MoeLinalgToVector
  DotProducts.cpp
  LinalgToVector.cpp
  ProductBody.cpp
  LINK MoeCodegenCommon)
