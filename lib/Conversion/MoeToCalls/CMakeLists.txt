moe_add_library(MoeToCalls
  Caller.cpp
  OutlineLayers.cpp
  LINK MoeABI MoeSupport MoeTransforms)
