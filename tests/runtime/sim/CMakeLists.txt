# Relative to the repository's root, from which the tests and the benchmark run.
add_compile_definitions(SIM_FIXTURES="tests/runtime/sim/fixtures")

cinn_like_test(sim_test runtime_sim)

add_executable(sim_benchmark speed_benchmark.cc)
target_link_libraries(sim_benchmark PRIVATE runtime_sim)
