file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/moe/Version.h
  CONTENT "#define MOE_VERSION \"${PROJECT_VERSION}\"\n")

add_subdirectory(moe-compile)
add_subdirectory(moe-import)
add_subdirectory(moe-opt)
add_subdirectory(moe-run)
