find_path(MOE_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

add_library(MoeHost STATIC
  Checkpoint.cpp
  Communicators.cpp
  DLPack.cpp
  Identity.cpp
  Library.cpp
  Manifest.cpp
  Rearrange.cpp
  Repack.cpp
  Safetensors.cpp
  Shard.cpp
  Tensor.cpp
  Weights.cpp)
target_include_directories(MoeHost SYSTEM PRIVATE ${MOE_DLPACK_INCLUDE_DIR})
target_link_libraries(MoeHost PUBLIC MoeModel MoeSupport ${CMAKE_DL_LIBS})
set_property(GLOBAL APPEND PROPERTY MOE_LIBRARIES MoeHost)
