# PCRE2 is linked statically, since moe-run and the wheel need only the C and C++
# libraries. It is hidden, since the process may hold another copy.
find_library(MOE_PCRE2 libpcre2-8.a REQUIRED)
find_path(MOE_PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
add_library(MoePcre2 STATIC IMPORTED GLOBAL)
set_target_properties(MoePcre2 PROPERTIES
  IMPORTED_LOCATION ${MOE_PCRE2}
  INTERFACE_INCLUDE_DIRECTORIES ${MOE_PCRE2_INCLUDE_DIR}
  INTERFACE_LINK_OPTIONS LINKER:--exclude-libs,libpcre2-8.a)

# Loaders read configs too, so this links no MLIR.
add_library(MoeModel STATIC
  Config.cpp
  Description.cpp
  Families.cpp
  Identity.cpp
  LayerKinds.cpp
  LayerSpec.cpp
  ModuleSet.cpp
  Quantization.cpp
  SpecReader.cpp)
add_dependencies(MoeModel moe-headers)
target_link_libraries(MoeModel PUBLIC MoeSupport MoePcre2)
set_property(GLOBAL APPEND PROPERTY MOE_LIBRARIES MoeModel)
