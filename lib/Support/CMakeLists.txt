# Its users choose where LLVM's support library comes from: the compiler takes
# it from libLLVM, and moe-run links it statically.
add_library(MoeSupport STATIC Choices.cpp Files.cpp Limits.cpp Outputs.cpp)
