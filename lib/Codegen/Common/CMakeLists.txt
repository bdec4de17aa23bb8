moe_add_library(MoeCodegenCommon
  AddressBuilder.cpp
  ExpandMath.cpp
  KernelBuilder.cpp
  MathExpansions.cpp
  MatmulOperands.cpp
  PairDecoder.cpp
  ScalarMath.cpp
  Tables.cpp
  LINK MoeGPUDialect)
