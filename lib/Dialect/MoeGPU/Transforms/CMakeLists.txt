moe_add_library(MoeGPUTransforms
  Accesses.cpp
  AssignStreams.cpp
  BufferizableOpInterfaceImpl.cpp
  BuildKernels.cpp
  Fuse.cpp
  HoistPadding.cpp
  Kernels/Counts.cpp
  Kernels/Matmul.cpp
  Kernels/Order.cpp
  Kernels/Route.cpp
  Kernels/Rowwise.cpp
  Kernels/TileWalk.cpp
  OutlineKernels.cpp
  OverlapLaunches.cpp
  ScheduleRules.cpp
  SelectSchedules.cpp
  LINK MoeGPUDialect MoeGPUUtils MoeUtils)
