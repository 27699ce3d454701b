cinn_like_test(runtime_test runtime PkgConfig::xxhash)
