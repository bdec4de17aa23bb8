moe_add_library(MoeImport
  Activations.cpp
  Config.cpp
  Families.cpp
  Import.cpp
  LayerSpec.cpp
  LINK MoeDialect MoeSupport MoeUtils)
