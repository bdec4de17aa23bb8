moe_add_tool(moe-compile moe-compile.cpp LINK MoeImport MoeTarget)

# moe-compile-static runs on a host that has no LLVM. The packaged archives name
# the shared libLLVM as their dependency, so they are all given to the linker as
# files, and it picks what it needs.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
get_property(libraries GLOBAL PROPERTY MOE_LIBRARIES)
list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>"
  OUTPUT_VARIABLE library_files)

# lld refers to Polly and to every back end for LTO, which never runs here.
# Empty definitions keep them out.
set(stubs "void _Z18getPollyPluginInfov(void) { __builtin_trap(); }\n")
set(unused_targets ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM unused_targets NVPTX X86)
foreach(target ${unused_targets})
  foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
    string(APPEND stubs "void LLVMInitialize${target}${part}(void) {}\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT UnusedTargets.c CONTENT "${stubs}")

add_executable(moe-compile-static EXCLUDE_FROM_ALL
  $<TARGET_OBJECTS:moe-compile> ${CMAKE_CURRENT_BINARY_DIR}/UnusedTargets.c)
add_dependencies(moe-compile-static moe-compile ${libraries})
set_target_properties(moe-compile-static PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(moe-compile-static PRIVATE
  ${library_files} MoeSupport MoeLld ${archives})
target_link_options(moe-compile-static PRIVATE
  -s LINKER:--gc-sections,--as-needed)
