cinn_like_library(hlir absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::span
                  absl::status absl::statusor absl::str_format absl::strings PkgConfig::glog
                  Threads::Threads)
