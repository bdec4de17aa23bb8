# libMoe is what other compilers link: the dialects, passes and importer, in C++
# and in C. Emitting code stays in moe-compile, for the reasons in Compile.cpp.
get_property(libraries GLOBAL PROPERTY MOE_LIBRARIES)
list(REMOVE_ITEM libraries MoeTarget)
list(APPEND libraries MoeSupport)

# libMLIR.so lacks MLIR's own C API. Its archives are named as files, since
# their targets would bring a second, static MLIR.
set(archives ${libraries} MLIRCAPIIR MLIRCAPIRegisterEverything)
list(TRANSFORM archives REPLACE ".+" "$<TARGET_FILE:\\0>")

add_library(Moe SHARED Compile.cpp Dialect.cpp Import.cpp)
moe_use_mlir(Moe)
add_dependencies(Moe ${libraries})
target_link_libraries(Moe PRIVATE
  -Wl,--whole-archive ${archives} -Wl,--no-whole-archive MoePcre2 ${CMAKE_DL_LIBS})
target_link_options(Moe PRIVATE LINKER:-z,defs)
set_target_properties(Moe PROPERTIES
  # A definition of its own would not match the precompiled header.
  DEFINE_SYMBOL ""
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS "${archives}"
  SOVERSION ${PROJECT_VERSION_MAJOR})
