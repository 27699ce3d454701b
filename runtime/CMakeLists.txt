# Only headers are needed to build: NVRTC and the driver are opened at run time. scripts/setup puts
# NVIDIA's wheels in .deps/ when the machine has no toolkit that is new enough, and pip puts them
# in a folder of CMAKE_PREFIX_PATH.
function(is_new_enough result folder)
  if(EXISTS ${folder}/cuda.h)
    file(STRINGS ${folder}/cuda.h line REGEX "^#define CUDA_VERSION ")
    string(REGEX MATCH "[0-9]+" version "${line}")
  endif()
  if(NOT version GREATER_EQUAL 12080)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /nvidia/cu13 OUTPUT_VARIABLE wheels)
find_path(CINN_LIKE_CUDA_INCLUDE_DIR nvrtc.h VALIDATOR is_new_enough
          HINTS ${PROJECT_SOURCE_DIR}/.deps/nvidia/cu13 ENV CUDA_HOME /usr/local/cuda ${wheels}
          PATH_SUFFIXES include REQUIRED)
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CINN_LIKE_CUDA_INCLUDE_DIR})
cmake_path(GET CINN_LIKE_CUDA_INCLUDE_DIR PARENT_PATH cuda_root)
set_source_files_properties(jit/toolkit.cc PROPERTIES COMPILE_DEFINITIONS
                            CINN_LIKE_CUDA_ROOT="${cuda_root}")

find_package(nlohmann_json REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

cinn_like_library(runtime hlir proto_program)
target_link_libraries(runtime PRIVATE absl::cleanup absl::random_distributions cuda_headers
                      nlohmann_json::nlohmann_json PkgConfig::libzip PkgConfig::xxhash
                      Threads::Threads ${CMAKE_DL_LIBS})
