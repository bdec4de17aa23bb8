moe_add_library(MoeCodegenCommon
  AddressBuilder.cpp
  ExpandMath.cpp
  KernelBuilder.cpp
  MathExpansions.cpp
  ScalarMath.cpp
  Tables.cpp
  LINK MoeDialect)
