moe_add_library(MoeImport
  Activations.cpp
  Arguments.cpp
  Import.cpp
  PerToken.cpp
  LINK MoeHost MoeDialect MoeModel MoeCodegenCommon)
