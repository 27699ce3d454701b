cinn_like_test(kernel_test cinn_like)
target_sources(kernel_test PRIVATE greedy_plan.cc kernel_harness.cc random_graph.cc tiny_tasks.cc)
