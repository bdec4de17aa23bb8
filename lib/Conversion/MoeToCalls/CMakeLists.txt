moe_add_library(MoeToCalls
  Caller.cpp
  OutlineLayers.cpp
  LINK MoeSupport MoeTransforms)
