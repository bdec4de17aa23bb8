moe_add_library(MoeTransforms
  Linalg/ExpandTensorMath.cpp
  Linalg/RaiseElementwise.cpp
  Sharding/Bufferization.cpp
  Sharding/DivideScale.cpp
  Sharding/ExpandSharding.cpp
  Sharding/FoldSharedReduction.cpp
  Sharding/HiddenLayer.cpp
  Sharding/Shard.cpp
  Sharding/TiedWeights.cpp
  Sharding/TokenExchange.cpp
  Sharding/TokenGatherer.cpp
  Sharding/Weights.cpp
  Splitting/ChunkActivations.cpp
  Splitting/HostLayers.cpp
  Splitting/MicroBatch.cpp
  Splitting/TokenWork.cpp
  LINK MoeAnalysis MoeCodegenCommon)
