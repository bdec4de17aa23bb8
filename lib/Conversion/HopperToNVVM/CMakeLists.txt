moe_add_library(MoeHopperToNVVM
  Decoding.cpp
  Finalize.cpp
  HopperToNVVM.cpp
  Loads.cpp
  Lowering.cpp
  Mma.cpp
  PackedMma.cpp
  Preconditions.cpp
  ScaledMma.cpp
  Store.cpp
  Synchronization.cpp
  TensorMaps.cpp
  Wgmma.cpp
  LINK MoeCodegenCommon MoeHopperDialect)
