moe_add_library(MoeUtils
  ScalarMath.cpp
  Tables.cpp
  LINK MoeDialect)
