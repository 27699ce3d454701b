cinn_like_library(runtime_cuda hlir runtime)
target_link_libraries(runtime_cuda PRIVATE cuda_headers ${CMAKE_DL_LIBS})
