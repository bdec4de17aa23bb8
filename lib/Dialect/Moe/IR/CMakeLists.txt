moe_add_library(MoeDialect
  Canonicalization.cpp
  Distribution.cpp
  Linearity.cpp
  MoeDialect.cpp
  MoeOps.cpp
  RowSpace.cpp
  ShardingOps.cpp)
