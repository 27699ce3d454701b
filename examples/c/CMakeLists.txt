# A project of its own, built against an installed cinn_like:
#
#     cmake -S examples/c -B /tmp/example -D CMAKE_PREFIX_PATH=PREFIX && cmake --build /tmp/example
cmake_minimum_required(VERSION 3.16)
project(cinn_like_example LANGUAGES C)

find_package(cinn_like 0.1 REQUIRED)
foreach(name run_softmax run_model)
  add_executable(${name} ${name}.c)
  # cinn_like::cinn_like would also let it compile models.
  target_link_libraries(${name} PRIVATE cinn_like::runtime)
endforeach()
