add_library(MoePlugin MODULE Plugin.cpp)
moe_use_mlir(MoePlugin)
target_link_libraries(MoePlugin PRIVATE Moe)
target_compile_definitions(MoePlugin PRIVATE MOE_VERSION="${PROJECT_VERSION}")
set_target_properties(MoePlugin PROPERTIES
  DEFINE_SYMBOL ""
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  PREFIX "")
