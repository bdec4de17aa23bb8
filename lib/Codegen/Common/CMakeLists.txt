moe_add_library(MoeCodegenCommon
  AddressBuilder.cpp
  Elementwise.cpp
  ExpandMath.cpp
  KernelBuilder.cpp
  MathExpansions.cpp
  MatmulOperands.cpp
  PairDecoder.cpp
  ScalarMath.cpp
  Tables.cpp
  WeightExpander.cpp
  LINK MoeGPUDialect)
