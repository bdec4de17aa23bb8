moe_add_library(MoeImport
  Activations.cpp
  Arguments.cpp
  Import.cpp
  LINK MoeHost MoeDialect MoeModel MoeCodegenCommon)
