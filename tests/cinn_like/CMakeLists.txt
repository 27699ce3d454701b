cinn_like_test(kernel_test cinn_like)
target_sources(kernel_test PRIVATE kernel_harness.cc random_graph.cc)
