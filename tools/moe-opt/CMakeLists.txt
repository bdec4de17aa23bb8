moe_add_tool(moe-opt moe-opt.cpp LINK MoePipelines MoeSupport)
