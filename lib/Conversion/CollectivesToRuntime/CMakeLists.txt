moe_add_library(MoeCollectivesToRuntime
  CollectivesToRuntime.cpp
  LINK MoeDialect)
