# lld's own package configuration would ask for the headers of zlib and zstd.
find_library(MOE_LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_library(MOE_LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
add_library(MoeLld INTERFACE)
target_link_libraries(MoeLld INTERFACE
  ${MOE_LLD_ELF} ${MOE_LLD_COMMON} -l:libz.so.1 -l:libzstd.so.1)

# A compiler cache cannot see the files that the assembler includes, and would
# give back an older runtime.
add_library(MoeEmbedded OBJECT Embedded.cpp)
set_target_properties(MoeEmbedded PROPERTIES CXX_COMPILER_LAUNCHER "")

moe_add_library(MoeTarget
  Backend.cpp
  Compiler.cpp
  $<TARGET_OBJECTS:MoeEmbedded>
  Host.cpp
  Interface.cpp
  Kernels.cpp
  LayerTraits.cpp
  Linker.cpp
  Ptxas.cpp
  Report.cpp
  Variant.cpp
  WorkspaceLimit.cpp
  LINK
  MoeLld
  MoePipelines
  MoeSupport
  MoeTransforms
  )

set(header ${PROJECT_SOURCE_DIR}/include/moe-c/Runtime.h)
set(bitcode ${PROJECT_BINARY_DIR}/lib/Runtime/Embedded)
add_dependencies(MoeEmbedded MoeRuntimeBitcode)
set_property(SOURCE Embedded.cpp PROPERTY COMPILE_DEFINITIONS
  MOE_RUNTIME_HEADER="${header}" MOE_BITCODE_DIR="${bitcode}")
set_property(SOURCE Embedded.cpp PROPERTY OBJECT_DEPENDS
  ${header} ${bitcode}/CPU.bc ${bitcode}/CUDACalls.bc ${bitcode}/CUDADevice.bc
  ${bitcode}/Library.bc ${bitcode}/MPI.bc ${bitcode}/NCCL.bc ${bitcode}/Ranks.bc)
