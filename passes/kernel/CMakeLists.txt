cinn_like_library(passes_kernel passes_group absl::function_ref)
