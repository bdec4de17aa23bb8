moe_add_library(MoeGPUTransforms
  Accesses.cpp
  AssignStreams.cpp
  BufferizableOpInterfaceImpl.cpp
  CostModel.cpp
  Fuse.cpp
  MergeSharedExpert.cpp
  OverlapLaunches.cpp
  ScheduleFile.cpp
  ScheduleRules.cpp
  SelectSchedules.cpp
  LINK MoeGPUUtils MoeSupport)
