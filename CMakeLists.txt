cmake_minimum_required(VERSION 3.25)
project(cinn_like VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# Contraction is off because the evaluator and the simulator must round exactly where they say.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
                    -ffp-contract=off -fno-semantic-interposition)
# GCC takes the source files that a unity build includes for headers.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

set(CINN_LIKE_SANITIZE "" CACHE STRING "Clang's sanitizers: address (with undefined) or thread")
if(CINN_LIKE_SANITIZE)
  # Assertions are on. Debian's Abseil is built by g++, whose names Clang mangled alike until 17.
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only -fclang-abi-compat=17 -D_GLIBCXX_ASSERTIONS")
  string(APPEND CMAKE_CXX_FLAGS " -fsanitize=${CINN_LIKE_SANITIZE} -fno-omit-frame-pointer")
  if(CINN_LIKE_SANITIZE STREQUAL "address")
    # Those two need all code built by Clang, which system libraries and kernels are not.
    string(APPEND CMAKE_CXX_FLAGS
           " -fsanitize=undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all")
  endif()
endif()

find_program(CCACHE ccache)
if(CCACHE)
  # Relative paths let a fresh clone in another folder reuse the cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

include(GNUInstallDirs)
include(cmake/runtime_library.cmake)
include(cmake/unity_build.cmake)

option(CINN_LIKE_TESTS "Build the tests" ON)

find_package(absl REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Protobuf REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(glog REQUIRED IMPORTED_TARGET libglog)
if(CINN_LIKE_TESTS)
  find_package(gflags REQUIRED)
  find_package(GTest REQUIRED)
  enable_testing()
endif()

include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR})

# The source files of the current folder, and of those in it that are no targets of their own.
function(cinn_like_sources result)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  file(GLOB_RECURSE lists RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    file(GLOB_RECURSE others ${folder}/*.cc)
    list(REMOVE_ITEM sources ${others})
  endforeach()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# Makes the current folder a library NAME that depends on the remaining arguments.
function(cinn_like_library name)
  cinn_like_sources(sources)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

# Makes the current folder's *_test.cc files one executable NAME.
function(cinn_like_test name)
  file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

# Every folder with a CMakeLists.txt is a target.
set(roots proto hlir passes runtime cinn_like)
if(CINN_LIKE_TESTS)
  list(APPEND roots tests)
endif()
foreach(root IN LISTS roots)
  file(GLOB_RECURSE lists CONFIGURE_DEPENDS ${root}/CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
    get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
    foreach(target IN LISTS targets)
      cinn_like_unity_build(${target})
    endforeach()
  endforeach()
endforeach()

if(NOT CINN_LIKE_SANITIZE)
  cinn_like_runtime_library()
else()
  # With sanitizers, their -O3 would take far longer to compile.
  target_compile_options(hlir_reference PRIVATE -O1)
  target_compile_options(runtime_sim PRIVATE -O1)
  # The executable brings the sanitizers' runtime.
  target_link_options(cinn_like_api PRIVATE LINKER:-z,undefs)
endif()
if(CINN_LIKE_SANITIZE STREQUAL "address")
  # Coverage guides the fuzzers. Tracing comparisons as well would slow the arithmetic of the tests.
  foreach(library hlir hlir_readers runtime runtime_sim)
    target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  target_compile_options(hlir PRIVATE -fno-sanitize-coverage=trace-cmp)
  target_compile_options(runtime_sim PRIVATE -fno-sanitize-coverage=trace-cmp)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC lets inlining grow a large unit by 40%, which runs out before it reaches their inner loops.
  target_compile_options(hlir_reference PRIVATE --param=inline-unit-growth=200)
  target_compile_options(runtime_sim PRIVATE --param=inline-unit-growth=200)
endif()
