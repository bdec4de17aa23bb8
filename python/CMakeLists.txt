# The native files of the wheel: the target moe-python, and the install
# component Python. None of them needs Python's headers, or LLVM at run time.

# The sources of a tool again, with another name for `main`.
function(moe_add_renamed_tool tool entry)
  get_target_property(sources ${tool} SOURCES)
  get_target_property(folder ${tool} SOURCE_DIR)
  list(TRANSFORM sources PREPEND ${folder}/)
  add_library(${tool}-renamed OBJECT EXCLUDE_FROM_ALL ${sources})
  # clang-tidy would check these sources a second time.
  set_target_properties(${tool}-renamed PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  set_source_files_properties(${sources} PROPERTIES
    COMPILE_DEFINITIONS main=${entry})
  moe_use_mlir(${tool}-renamed)
endfunction()

moe_add_renamed_tool(moe-compile runCompile)
moe_add_renamed_tool(moe-import runImport)
add_library(MoeToolsMain OBJECT EXCLUDE_FROM_ALL native/Tools.cpp)
moe_use_mlir(MoeToolsMain)
moe_add_static_tool(moe-tools MoeToolsMain MoeOptDriver
  moe-compile-renamed moe-import-renamed)

# The tests and benchmarks use it without a wheel, so it is always built.
add_library(MoeLoader MODULE
  native/Capsules.cpp native/Host.cpp native/Loader.cpp)
target_link_libraries(MoeLoader PRIVATE
  MoeHost $<TARGET_FILE:LLVMSupport> $<TARGET_FILE:LLVMDemangle>)
# The process may hold another LLVM, such as Triton's, so export none of ours.
set_target_properties(MoeLoader PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_options(MoeLoader PRIVATE
  -s LINKER:--exclude-libs,ALL,--gc-sections,-Bsymbolic,-z,defs)

add_custom_target(moe-python DEPENDS moe-tools moe-run MoeLoader MoeXla)
install(
  PROGRAMS $<TARGET_FILE:moe-tools> $<TARGET_FILE:moe-run> $<TARGET_FILE:MoeLoader>
    $<TARGET_FILE:MoeXla>
  DESTINATION moe_mlir_tools COMPONENT Python EXCLUDE_FROM_ALL)
