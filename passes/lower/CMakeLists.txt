cinn_like_library(passes_lower passes_fusion absl::function_ref)
