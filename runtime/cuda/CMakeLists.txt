cinn_like_library(runtime_cuda hlir runtime)
target_link_libraries(runtime_cuda PRIVATE cuda_headers ${CMAKE_DL_LIBS})
# The soak links this file alone: the others would register the protos of the public library again.
set_source_files_properties(api.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
