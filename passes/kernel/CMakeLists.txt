cinn_like_library(passes_kernel passes_analysis absl::function_ref)
