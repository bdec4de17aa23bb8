moe_add_library(MoeUtils
  ScalarMath.cpp
  LINK MoeDialect)
