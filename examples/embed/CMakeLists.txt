# A project of its own, which uses the installed package:
#
#   cmake -S examples/embed -B embed -DCMAKE_PREFIX_PATH=<prefix>
#   cmake --build embed
cmake_minimum_required(VERSION 3.20)
# LLVM's package needs C, even in a project that has only C++.
project(embed LANGUAGES C CXX)

find_package(Moe 0.1 REQUIRED CONFIG)

add_executable(compile_model compile_model.c)
target_link_libraries(compile_model PRIVATE Moe::Moe ${CMAKE_DL_LIBS})

add_executable(host-opt host-opt.cpp)
target_link_libraries(host-opt PRIVATE Moe::Moe)
