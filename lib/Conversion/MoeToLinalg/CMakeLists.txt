moe_add_library(MoeToLinalg
  Builders.cpp
  Formats.cpp
  MoeToLinalg.cpp
  Plan.cpp
  Product.cpp
  Route.cpp
  LINK MoeDialect MoeCodegenCommon)
