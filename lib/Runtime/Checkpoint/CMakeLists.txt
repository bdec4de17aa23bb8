add_library(MoeCheckpoint STATIC
  Checkpoint.cpp
  Manifest.cpp
  Rearrange.cpp
  Safetensors.cpp
  Shard.cpp
  Tensor.cpp
  Weights.cpp)
target_link_libraries(MoeCheckpoint PUBLIC MoeSupport)
