find_package(Python3 REQUIRED COMPONENTS Interpreter)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

add_subdirectory(fuzz)

# Never built; it shows the linter how to read the C++ that has no other entry in
# compile_commands.json.
file(GLOB fuzzers fuzz/*.cpp)
add_library(MoeLintedSources OBJECT EXCLUDE_FROM_ALL ${fuzzers}
  ../examples/embed/host-opt.cpp ../examples/embed/register_xla.cpp
  ../utils/TidyScope.cpp)
target_include_directories(MoeLintedSources SYSTEM PRIVATE
  ${MOE_XLA_INCLUDE_DIR})
moe_use_mlir(MoeLintedSources)
