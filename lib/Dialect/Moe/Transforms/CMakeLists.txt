moe_add_library(MoeTransforms
  ExpandMath.cpp
  MathExpansions.cpp
  LINK
  MoeDialect
  MoeUtils
  )
