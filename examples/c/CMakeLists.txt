# A project of its own, built against an installed cinn_like:
#
#     cmake -S examples/c -B /tmp/example -D CMAKE_PREFIX_PATH=PREFIX && cmake --build /tmp/example
cmake_minimum_required(VERSION 3.16)
project(cinn_like_example LANGUAGES C)

find_package(cinn_like 0.1 REQUIRED)
add_executable(run_softmax run_softmax.c)
target_link_libraries(run_softmax PRIVATE cinn_like::cinn_like)
