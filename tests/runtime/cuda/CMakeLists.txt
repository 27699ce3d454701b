# Not named libcuda.so.1, so that nothing else can ever load it by accident.
add_library(mock_cuda SHARED mock_blas.cc mock_cuda.cc)
target_link_libraries(mock_cuda PUBLIC cuda_headers PRIVATE hlir)
target_compile_options(mock_cuda PRIVATE -O0)

cinn_like_test(cuda_driver_test runtime_cuda mock_cuda)
