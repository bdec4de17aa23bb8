moe_add_library(MoeLinalgToVector
  DotProducts.cpp
  LinalgToVector.cpp
  LINK MoeUtils)
