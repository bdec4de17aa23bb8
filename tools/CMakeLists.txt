add_subdirectory(moe-import)
add_subdirectory(moe-opt)
