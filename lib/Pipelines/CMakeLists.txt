moe_add_library(MoePipelines
  Registration.cpp
  LINK
  MoeDialect
  MoeTransforms
  )
