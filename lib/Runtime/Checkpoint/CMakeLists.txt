add_library(MoeCheckpoint STATIC
  Checkpoint.cpp
  Manifest.cpp
  Safetensors.cpp
  Shard.cpp
  Tensor.cpp)
target_link_libraries(MoeCheckpoint PUBLIC MoeSupport)
