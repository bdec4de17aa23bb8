add_library(MoeCheckpoint STATIC
  Checkpoint.cpp
  Identity.cpp
  Manifest.cpp
  Rearrange.cpp
  Safetensors.cpp
  Shard.cpp
  Tensor.cpp
  Weights.cpp)
target_link_libraries(MoeCheckpoint PUBLIC MoeModel MoeSupport)
set_property(GLOBAL APPEND PROPERTY MOE_LIBRARIES MoeCheckpoint)
