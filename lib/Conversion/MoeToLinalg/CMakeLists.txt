moe_add_library(MoeToLinalg
  Builders.cpp
  MoeToLinalg.cpp
  Plan.cpp
  Route.cpp
  LINK MoeDialect MoeUtils)
