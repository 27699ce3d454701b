file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "(_test|/main)\\.cc$")
add_library(random_cases STATIC ${sources})
target_link_libraries(random_cases PUBLIC test_plans)
target_compile_options(random_cases PRIVATE -O0)

add_executable(random_graphs main.cc)
target_link_libraries(random_graphs PRIVATE random_cases gflags)
target_compile_options(random_graphs PRIVATE -O0)
add_test(NAME random_graphs COMMAND random_graphs)

cinn_like_test(random_test random_cases)
