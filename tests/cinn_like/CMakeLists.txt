add_library(test_plans STATIC greedy_plan.cc tiny_tasks.cc)
target_link_libraries(test_plans PUBLIC cinn_like)
target_compile_options(test_plans PRIVATE -O0)

cinn_like_test(kernel_test test_plans)
target_sources(kernel_test PRIVATE kernel_harness.cc)

# The same tests on the CPU, but for those that are about a GPU's plans or code, and those that
# always run on the CPU.
set(gpu_only
    Sms/* Counted/* StreamedTraffic.* Generate.AKernelThatSpills* Generate.ACooperativeGrid*
    Generate.KernelsCompileAndRunForEveryTarget Generate.WhatAnEarlierLaunch* WideIndices.TheLargest*
    OpenSizes.Bounded* OpenSizes.Unbounded* OpenSizes.AnOpenRowStays* OpenSizes.ABroadcastDivides*
    OpenSizes.DotsKeepNarrow* Reduction/EveryCombiner.IsRightWh* Reduction/EveryCombiner.IsRightWi*
    Reduction/EveryCombiner.IsRightAcrossACluster* Reduction/EveryCombiner.IsRightAcrossTheGrid*)
list(JOIN gpu_only ":" gpu_only)
add_test(NAME kernel_test_on_cpu COMMAND kernel_test "--gtest_filter=-*Cpu*:${gpu_only}"
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(kernel_test_on_cpu PROPERTIES ENVIRONMENT CINN_LIKE_TEST_DEVICE=cpu)
