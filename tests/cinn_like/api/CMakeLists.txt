# Only the public library: the internal one would register the same protos a second time.
cinn_like_test(api_test cinn_like_api)
set_target_properties(api_test PROPERTIES CXX_STANDARD 17)

# Of the back end it takes only the table of libcuda's functions, for tensors of its own.
add_executable(soak soak.cc)
target_link_libraries(soak PRIVATE cinn_like_api runtime_cuda cuda_headers)
target_compile_options(soak PRIVATE -O1)
