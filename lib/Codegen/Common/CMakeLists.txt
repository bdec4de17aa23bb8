moe_add_library(MoeCodegenCommon
  ExpandMath.cpp
  KernelBuilder.cpp
  MathExpansions.cpp
  ScalarMath.cpp
  Tables.cpp
  LINK MoeDialect)
