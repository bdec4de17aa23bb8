add_executable(moe-run
  Assemble.cpp
  Benchmark.cpp
  Call.cpp
  Compare.cpp
  CudaDevice.cpp
  HostDevice.cpp
  Operands.cpp
  Ranks.cpp
  moe-run.cpp)
# It runs on hosts that have no LLVM. The archives are named as files because
# their targets would add z3, zlib and zstd, which nothing here calls.
target_link_libraries(moe-run PRIVATE
  MoeHost
  $<TARGET_FILE:LLVMSupport>
  $<TARGET_FILE:LLVMDemangle>)
