moe_add_tool(moe-compile moe-compile.cpp LINK MoeImport MoeTarget)
moe_add_static_tool(moe-compile-static moe-compile)
