add_library(MoeHost STATIC
  Checkpoint.cpp
  Identity.cpp
  Manifest.cpp
  Rearrange.cpp
  Safetensors.cpp
  Shard.cpp
  Tensor.cpp
  Weights.cpp)
target_link_libraries(MoeHost PUBLIC MoeModel MoeSupport)
set_property(GLOBAL APPEND PROPERTY MOE_LIBRARIES MoeHost)
