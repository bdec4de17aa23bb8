# moe_add_static_tool(name targets...)
#
# Links the objects of these targets into a program for hosts that have no LLVM.
# It is built only on request.
function(moe_add_static_tool name)
  # The packaged archives name the shared libLLVM as their dependency, so they
  # are all given to the linker as files, and it picks what it needs.
  file(GLOB archives
    ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
  get_property(libraries GLOBAL PROPERTY MOE_LIBRARIES)
  list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>"
    OUTPUT_VARIABLE library_files)
  list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_OBJECTS:\\0>"
    OUTPUT_VARIABLE objects)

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

  add_executable(${name} EXCLUDE_FROM_ALL
    ${objects} ${CMAKE_CURRENT_BINARY_DIR}/UnusedTargets.c)
  add_dependencies(${name} ${ARGN} ${libraries})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${name} PRIVATE ${library_files} MoeSupport MoePcre2
    ${MOE_LLD_ELF} ${MOE_LLD_COMMON} ${archives} -l:libz.a -l:libzstd.a)
  target_link_options(${name} PRIVATE -s LINKER:--gc-sections,--as-needed)
endfunction()
