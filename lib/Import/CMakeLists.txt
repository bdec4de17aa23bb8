moe_add_library(MoeImport
  Activations.cpp
  Arguments.cpp
  Import.cpp
  LINK MoeCheckpoint MoeDialect MoeModel MoeUtils)
