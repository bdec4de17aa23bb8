# The wheel's moe-opt shares it.
add_library(MoeOptDriver OBJECT Driver.cpp)
moe_use_mlir(MoeOptDriver)

moe_add_tool(moe-opt moe-opt.cpp $<TARGET_OBJECTS:MoeOptDriver>
  LINK MoePipelines MoeSupport)
