moe_add_library(MoeAnalysis
  Bounds.cpp
  LayerSignature.cpp
  RowCounts.cpp
  VerifyLayer.cpp
  LINK MoeCodegenCommon MoeDialect)
