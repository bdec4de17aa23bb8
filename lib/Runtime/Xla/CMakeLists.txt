# XLA accepts a handler that was built with its own headers or with older ones.
find_path(MOE_XLA_INCLUDE_DIR xla/ffi/api/ffi.h
  PATH_SUFFIXES jaxlib/include REQUIRED)

add_library(MoeXla SHARED Handlers.cpp Registry.cpp)
target_include_directories(MoeXla SYSTEM PRIVATE ${MOE_XLA_INCLUDE_DIR})
target_link_libraries(MoeXla PRIVATE
  MoeHost $<TARGET_FILE:LLVMSupport> $<TARGET_FILE:LLVMDemangle>)
# XLA holds another LLVM, so export none of ours.
set_target_properties(MoeXla PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_link_options(MoeXla PRIVATE
  -s LINKER:--exclude-libs,ALL,--gc-sections,-Bsymbolic,-z,defs)
