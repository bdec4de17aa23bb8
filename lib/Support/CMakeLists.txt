# Its users choose where LLVM's support library comes from: the compiler takes
# it from libLLVM, and moe-run links it statically.
add_library(MoeSupport STATIC
  Choices.cpp Files.cpp Limits.cpp Outputs.cpp Toolkit.cpp)

set(MOE_PTXAS "" CACHE FILEPATH "The ptxas to use where no other is found")
set_source_files_properties(Toolkit.cpp PROPERTIES
  COMPILE_DEFINITIONS MOE_CONFIGURED_PTXAS="${MOE_PTXAS}")
