# Loaders read configs too, so this links no MLIR.
add_library(MoeModel STATIC
  Config.cpp
  Families.cpp
  Identity.cpp
  LayerKinds.cpp
  LayerSpec.cpp
  ModuleSet.cpp
  Quantization.cpp)
add_dependencies(MoeModel moe-headers)
target_link_libraries(MoeModel PUBLIC MoeSupport)
set_property(GLOBAL APPEND PROPERTY MOE_LIBRARIES MoeModel)
