# utils/fuzz builds and runs these. Each has its own copy of its reader's files,
# with the sanitizers, and takes all other code from the usual libraries.

# moe_add_fuzzer(name library sources...)
function(moe_add_fuzzer name library)
  set(target fuzz-${name})
  moe_add_tool(${target} ${ARGN} LINK ${library})
  set_target_properties(${target} PROPERTIES
    EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr)
  # The precompiled header has no sanitizers, and nor has the LLVM that shares
  # its allocators.
  target_compile_options(${target} PRIVATE ${sanitizers}
    -O1 -gline-tables-only -fno-sanitize-recover=all "SHELL:-Xclang -fno-validate-pch")
  target_link_options(${target} PRIVATE ${sanitizers})
endfunction()

set(lib ${PROJECT_SOURCE_DIR}/lib)
set(json ${lib}/Support/Files.cpp ${lib}/Support/Limits.cpp)
get_target_property(reader MoeModel SOURCES)
list(TRANSFORM reader PREPEND ${lib}/Model/)

moe_add_fuzzer(config MoeImport Config.cpp ${json} ${reader})
moe_add_fuzzer(safetensors MoeSupport Safetensors.cpp ${json}
  ${lib}/Runtime/Host/Safetensors.cpp ${lib}/Runtime/Host/Tensor.cpp)
moe_add_fuzzer(schedule MoeGPUTransforms Schedule.cpp ${json}
  ${lib}/Dialect/MoeGPU/Transforms/ScheduleFile.cpp)
