# Only the public library: the internal one would register the same protos a second time.
cinn_like_test(api_test cinn_like_api)
set_target_properties(api_test PROPERTIES CXX_STANDARD 17)
