file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "(_test|/main)\\.cc$")
add_library(random_cases STATIC ${sources})
target_link_libraries(random_cases PUBLIC test_plans)
target_compile_options(random_cases PRIVATE -O0)

add_executable(random_graphs main.cc)
target_link_libraries(random_graphs PRIVATE random_cases gflags)
target_compile_options(random_graphs PRIVATE -O0)
add_test(NAME random_graphs COMMAND random_graphs)
add_test(NAME random_graphs_without_kernels COMMAND random_graphs --seeds=0:500 --devices=none
         --halvings=2)

cinn_like_test(random_test random_cases)

# scripts/plant_faults.py writes a folder's sources here, one of them with a fault. An executable's
# functions take the place of those in a shared library.
set(planted ${CMAKE_CURRENT_BINARY_DIR}/planted.cc)
set_source_files_properties(${planted} PROPERTIES GENERATED ON)
add_executable(planted_graphs EXCLUDE_FROM_ALL main.cc ${planted})
set_target_properties(planted_graphs PROPERTIES ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY .)
target_link_libraries(planted_graphs PRIVATE random_cases gflags)
target_compile_options(planted_graphs PRIVATE -O0)
