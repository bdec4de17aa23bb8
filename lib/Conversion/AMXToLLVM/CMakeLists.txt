moe_add_library(MoeAMXToLLVM AMXToLLVM.cpp)
