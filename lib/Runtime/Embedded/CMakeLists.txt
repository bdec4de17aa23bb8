# The compiler carries this runtime as bitcode and links it into what it emits.
# So it is built by the clang of the same LLVM, for any x86-64, and without the
# project's flags. With no builtins, it calls only what its source names.
find_program(MOE_CLANG clang PATHS ${LLVM_TOOLS_BINARY_DIR}
  NO_DEFAULT_PATH REQUIRED)
set(flags -std=c++17 -O2 -fPIC -nostdinc++ -fno-exceptions -fno-rtti
  -fno-builtin -Wall -Wextra)
set(sources CPU.cpp CUDACalls.cpp CUDADevice.cpp Library.cpp MPI.cpp NCCL.cpp
  Ranks.cpp)

foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_custom_command(OUTPUT ${name}.bc
    COMMAND ${MOE_CLANG} --target=x86_64-unknown-linux-gnu -march=x86-64
      ${flags} -I${PROJECT_SOURCE_DIR}/include -MD -MF ${name}.d
      -emit-llvm -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${name}.bc
    DEPENDS ${source}
    DEPFILE ${name}.d
    VERBATIM)
  list(APPEND bitcode ${name}.bc)
endforeach()
add_custom_target(MoeRuntimeBitcode DEPENDS ${bitcode})

# Never built; it shows the sources to editors and linters.
add_library(MoeRuntimeSources OBJECT EXCLUDE_FROM_ALL ${sources})
target_compile_options(MoeRuntimeSources PRIVATE ${flags})
