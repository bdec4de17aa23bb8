# The component `package`: what other compilers find with find_package(Moe).
# libMoe looks for moe-compile in ../bin, so the folders are fixed.

include(CMakePackageConfigHelpers)

set(targets Moe MoePlugin MoeXla moe-compile moe-import moe-opt moe-run)
set_target_properties(${targets} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(MoePlugin PROPERTIES INSTALL_RPATH $ORIGIN)
target_include_directories(Moe SYSTEM INTERFACE $<INSTALL_INTERFACE:include>)
target_include_directories(MoeXla SYSTEM INTERFACE $<INSTALL_INTERFACE:include>)
target_compile_features(Moe INTERFACE cxx_std_17)
install(TARGETS ${targets} EXPORT MoeTargets
  LIBRARY DESTINATION lib COMPONENT package
  RUNTIME DESTINATION bin COMPONENT package)

# Target and Host are the tools' own, and not in libMoe.
install(DIRECTORY include/ ${PROJECT_BINARY_DIR}/include/
  DESTINATION include COMPONENT package
  FILES_MATCHING PATTERN *.h PATTERN *.h.inc PATTERN *.td
  PATTERN CMakeFiles EXCLUDE PATTERN Host EXCLUDE PATTERN Target EXCLUDE)

set(folder lib/cmake/Moe)
configure_package_config_file(cmake/MoeConfig.cmake.in cmake/MoeConfig.cmake
  INSTALL_DESTINATION ${folder})
write_basic_package_version_file(cmake/MoeConfigVersion.cmake
  COMPATIBILITY SameMajorVersion)
install(EXPORT MoeTargets NAMESPACE Moe:: DESTINATION ${folder}
  COMPONENT package)
install(FILES
  ${PROJECT_BINARY_DIR}/cmake/MoeConfig.cmake
  ${PROJECT_BINARY_DIR}/cmake/MoeConfigVersion.cmake
  DESTINATION ${folder} COMPONENT package)
