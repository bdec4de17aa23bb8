moe_add_library(MoeImport
  Activations.cpp
  Arguments.cpp
  Config.cpp
  Families.cpp
  Identity.cpp
  Import.cpp
  LayerKinds.cpp
  LayerSpec.cpp
  ModuleSet.cpp
  Quantization.cpp
  LINK MoeDialect MoeSupport MoeUtils)
