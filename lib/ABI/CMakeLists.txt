moe_add_library(MoeABI
  EmitEntryPoints.cpp
  EntryPoints.cpp
  ExposeBuffers.cpp
  ForwardFunction.cpp
  PlanWorkspace.cpp
  SizeBounds.cpp
  VerifyLayerPass.cpp
  LINK MoeAnalysis)
