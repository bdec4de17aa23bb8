add_subdirectory(moe-compile)
add_subdirectory(moe-import)
add_subdirectory(moe-opt)
add_subdirectory(moe-run)
