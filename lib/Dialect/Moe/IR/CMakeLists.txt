moe_add_library(MoeDialect
  Canonicalization.cpp
  MoeDialect.cpp
  MoeOps.cpp
  RowSpace.cpp)
