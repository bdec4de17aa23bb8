# The op references are committed, so that they can be read without a build.
# `ninja update-docs` refreshes them, and test/Docs fails while one is stale.
add_custom_target(update-docs)

# moe_dialect_reference(page.md dialect path/under/include/Ops.td)
function(moe_dialect_reference page dialect source)
  set(LLVM_TARGET_DEFINITIONS ${PROJECT_SOURCE_DIR}/include/${source})
  mlir_tablegen(${page} -gen-dialect-doc -dialect=${dialect})
  add_custom_target(${dialect}-reference ALL DEPENDS ${TABLEGEN_OUTPUT})
  add_custom_target(update-${dialect}-reference
    COMMAND ${CMAKE_COMMAND} -E copy ${page} ${CMAKE_CURRENT_SOURCE_DIR})
  add_dependencies(update-${dialect}-reference ${dialect}-reference)
  add_dependencies(update-docs update-${dialect}-reference)
endfunction()

moe_dialect_reference(dialect.md moe moe/Dialect/Moe/IR/MoeOps.td)
moe_dialect_reference(gpu-dialect.md moe_gpu moe/Dialect/MoeGPU/IR/MoeGPUOps.td)
moe_dialect_reference(hopper-dialect.md hopper
  moe/Dialect/Hopper/IR/HopperOps.td)
