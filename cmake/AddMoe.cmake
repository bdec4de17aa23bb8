# Helpers that declare the project's generated code, libraries and tools.

add_custom_target(moe-headers)

# moe_tablegen(Foo.td  Foo.h.inc "-gen-a"  Foo.cpp.inc "-gen-b -flag" ...)
function(moe_tablegen source)
  set(LLVM_TARGET_DEFINITIONS ${source})
  while(ARGN)
    list(POP_FRONT ARGN output flags)
    separate_arguments(flags)
    mlir_tablegen(${output} ${flags})
  endwhile()
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/include
    ${CMAKE_CURRENT_SOURCE_DIR}/${source})
  string(MAKE_C_IDENTIFIER ${name} name)
  add_custom_target(${name} DEPENDS ${TABLEGEN_OUTPUT})
  add_dependencies(moe-headers ${name})
endfunction()

# Parsing MLIR's dialect headers takes half a minute, so do it once.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(MoePrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_precompile_headers(MoePrecompiled PRIVATE
  ${PROJECT_SOURCE_DIR}/cmake/Precompiled.h)

function(moe_use_mlir target)
  add_dependencies(${target} moe-headers)
  target_precompile_headers(${target} REUSE_FROM MoePrecompiled)
  target_link_libraries(${target} PUBLIC MLIR LLVM)
endfunction()

# moe_add_library(name sources... [LINK libraries...])
function(moe_add_library name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  set_property(GLOBAL APPEND PROPERTY MOE_LIBRARIES ${name})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  moe_use_mlir(${name})

  # An archive may use any symbol. Linking it alone shows that it needs only the
  # libraries that it names, and so enforces the layering.
  add_library(${name}-alone MODULE $<TARGET_OBJECTS:${name}>)
  set_target_properties(${name}-alone PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${name}-alone PRIVATE ${name})
  target_link_options(${name}-alone PRIVATE -s LINKER:-z,defs)
endfunction()

# moe_add_tool(name sources... [LINK libraries...])
function(moe_add_tool name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  # The precompiled header is built with -fPIC, which -fPIE would contradict.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC)
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  moe_use_mlir(${name})
endfunction()
