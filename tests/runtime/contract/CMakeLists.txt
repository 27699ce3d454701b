cinn_like_test(driver_contract_test runtime runtime_cuda runtime_sim)

# The same through the CUDA back end, with the simulator behind libcuda.
add_dependencies(driver_contract_test simulated_gpu)
add_test(NAME driver_contract_test_on_simulated_gpu COMMAND driver_contract_test)
set(environment CINN_LIKE_TEST_DEVICE=cuda LD_LIBRARY_PATH=$<TARGET_FILE_DIR:simulated_gpu>
    CINN_LIKE_NVRTC=$<TARGET_FILE:nvrtc_with_ptx> CINN_LIKE_CUBLASLT=libcuda.so.1)
set_tests_properties(driver_contract_test_on_simulated_gpu PROPERTIES ENVIRONMENT "${environment}")
