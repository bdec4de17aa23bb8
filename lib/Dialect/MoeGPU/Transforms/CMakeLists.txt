moe_add_library(MoeGPUTransforms
  Accesses.cpp
  AssignStreams.cpp
  BufferizableOpInterfaceImpl.cpp
  Fuse.cpp
  FuseMaps.cpp
  JoinLaunches.cpp
  MergeSharedExpert.cpp
  OverlapLaunches.cpp
  ScheduleFile.cpp
  SelectSchedules.cpp
  TokenRanges.cpp
  LINK MoeCodegenCommon MoeGPUUtils MoeSupport)
