add_library(mock_cuda_objects OBJECT mock_blas.cc mock_cuda.cc mock_device.cc)
target_link_libraries(mock_cuda_objects PUBLIC cuda_headers hlir)
target_compile_options(mock_cuda_objects PRIVATE -O0)

add_library(mock_cuda SHARED)
target_link_libraries(mock_cuda PUBLIC cuda_headers PRIVATE mock_cuda_objects)

cinn_like_test(cuda_driver_test runtime_cuda mock_cuda)
if(CINN_LIKE_SANITIZE STREQUAL "thread")
  # It counts allocations in an operator new of its own, and TSan has one too.
  target_link_options(cuda_driver_test PRIVATE LINKER:--allow-multiple-definition)
endif()

# libcuda.so.1 and its NVRTC, in a folder of their own, so that nothing loads them by accident.
add_library(simulated_gpu SHARED simulated_gpu.cc)
target_link_libraries(simulated_gpu PRIVATE mock_cuda_objects runtime_sim)
target_compile_options(simulated_gpu PRIVATE -O0)
# The process may have a simulator of its own.
target_link_options(simulated_gpu PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(simulated_gpu PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

file(GLOB nvrtc ${CINN_LIKE_CUDA_INCLUDE_DIR}/../lib*/libnvrtc.so.1[23]
     ${CINN_LIKE_CUDA_INCLUDE_DIR}/../lib*/libnvrtc-builtins.so.1[23].*)
add_library(nvrtc_with_ptx SHARED nvrtc_with_ptx.cc)
target_link_options(nvrtc_with_ptx PRIVATE LINKER:--no-as-needed)
target_link_libraries(nvrtc_with_ptx PRIVATE cuda_headers ${nvrtc} ${CMAKE_DL_LIBS})
add_dependencies(simulated_gpu nvrtc_with_ptx)

set_target_properties(simulated_gpu nvrtc_with_ptx PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulated_gpu)
