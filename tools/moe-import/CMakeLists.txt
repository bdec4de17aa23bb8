moe_add_tool(moe-import moe-import.cpp LINK MoeImport)
